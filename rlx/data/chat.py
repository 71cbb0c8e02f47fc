"""Between text and token ids, through a model's own tokenizer and chat template."""

import codecs
import contextlib
import dataclasses
import functools
import json
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

from rlx.data import images
from rlx.data.image_tokens import Imager
from rlx.data.prompts import Messages, Prompt, as_messages
from rlx.errors import InputError

logger = logging.getLogger("rlx")


# Llama 3.2's template writes today's date unless it is given one, and no run could be repeated.
_DATE = "26 Jul 2024"

# By family, the classes that `AutoTokenizer` uses when a folder names them. Others it may overrule.
_TAKEN_AS_NAMED = {
    "llama": ("TokenizersBackend", "PreTrainedTokenizerFast", "GPT2Tokenizer"),
    **dict.fromkeys(["qwen2", "qwen3"], ("Qwen2Tokenizer",)),
    "idefics3": ("PreTrainedTokenizerFast",),
    **dict.fromkeys(["gemma2", "gemma3_text"], ("GemmaTokenizer",)),
}


@dataclasses.dataclass(frozen=True)
class Chat:
    tokenizer: Any
    eos_ids: tuple[int, ...]
    templated: bool  # Whether a prompt that is plain text becomes a user's message.
    template_options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    imager: Imager | None = None
    drops_images: bool = False  # Otherwise it refuses them, if it has no imager.

    def encode(self, prompt: Prompt, reply_start: str = "") -> list[int]:
        """The tokens that the model continues from."""
        if reply_start:
            return self.encode(prompt) + self.encode_part(reply_start)
        if isinstance(prompt, str) and not self.templated:
            return self.spans(prompt, add_special_tokens=True)[0]
        messages = as_messages(prompt)
        prefilled = messages[-1]["role"] == "assistant"
        text = self.render(messages, reply_follows=not prefilled, unfinished=prefilled)
        # The template has already written any BOS token.
        return self.encode_part(text)

    def encode_part(self, text: str, ended: bool = False) -> list[int]:
        """The tokens of a piece of a reply, and if it has `ended`, the one that ends a reply."""
        if images.MARKER.search(text):
            tokens = self.spans(text)[0]
        else:
            tokens = self.tokenizer.encode(text, add_special_tokens=False, verbose=False)
        return tokens + self.ending if ended else tokens

    def spans(
        self, text: str, add_special_tokens: bool = False
    ) -> tuple[list[int], list[tuple[int, int]]]:
        """A text's tokens, and the characters of each. Those of an image all have its marker's."""
        tokens, spans, start = list[int](), list[tuple[int, int]](), 0
        for part in images.split(text) or [""]:
            end = start + len(str(part))
            if isinstance(part, str):
                options = {
                    "add_special_tokens": add_special_tokens and not tokens,
                    "verbose": False,
                }
                found = self.tokenizer(part, return_offsets_mapping=True, **options)
                tokens += found["input_ids"]
                spans += [(start + a, start + b) for a, b in found["offset_mapping"]]
            else:
                tokens += (own := self.show(part))
                spans += [(start, end)] * len(own)
            start = end
        return tokens, spans

    def show(self, picture: images.Picture) -> list[int]:
        if self.imager:
            parts = self.imager.spell(picture)
            return [t for x in parts for t in (self.encode_part(x) if isinstance(x, str) else x)]
        if not self.drops_images:
            raise InputError(
                f"{self.tokenizer.name_or_path} has no vision tower, but is given an image. To go "
                "on without the images, set config.prompts.images.unseen=drop."
            )
        _warn_of_blindness(self.tokenizer.name_or_path)
        return []

    def frame(self, size: images.Size) -> images.Size:
        """The far corner of an image of this size, in the coordinates that the model uses."""
        return self.imager.frame(size) if self.imager else size

    @functools.cached_property
    def ending(self) -> list[int]:
        """The token that ends a reply, if there is one."""
        turn = _end_of_turn(self.tokenizer) if self.templated else None
        return [t for t in (turn, self.tokenizer.eos_token_id, *self.eos_ids) if t is not None][:1]

    def render(
        self, messages: Messages, reply_follows: bool = False, unfinished: bool = False
    ) -> str:
        """The chat template's text. An `unfinished` last message is left open."""
        if not self.tokenizer.chat_template:
            raise InputError(
                "The prompt is a list of messages, but the model has no chat template."
            )
        try:
            text = self.tokenizer.apply_chat_template(
                list(map(_in_parts, messages)) if self.imager else messages,
                tokenize=False,
                add_generation_prompt=reply_follows,
                continue_final_message=unfinished,
                **{"date_string": _DATE, **self.template_options},
            )
        except (jinja2.TemplateError, ValueError, TypeError) as error:
            raise InputError(f"The model's chat template refuses the prompt: {error}") from error
        if self.imager:
            text = re.sub(
                f"{re.escape(self.imager.placeholder)}(?={images.MARKER.pattern})", "", text
            )
        return text

    def before_follow_up(self, messages: Messages) -> str:
        """The conversation's text, up to where the words of a further user's message begin."""
        return self.render([*messages, {"role": "user", "content": "zzz"}]).rpartition("zzz")[0]

    def decode(self, tokens: Sequence[int]) -> str:
        """A completion's text without its EOS. Other special tokens stay: rewards may need them."""
        ended = len(tokens) > 0 and tokens[-1] in self.eos_ids
        kept = [token for token in (tokens[:-1] if ended else tokens) if token >= 0]
        return self.tokenizer.decode(kept, clean_up_tokenization_spaces=False)

    def pieces(self, tokens: Sequence[int]) -> list[str]:
        """The text of each token. A character that spans tokens goes to the last of them."""
        spelt, decoder = self.token_bytes, codecs.getincrementaldecoder("utf-8")("replace")
        return [
            decoder.decode(spelt[token] if 0 <= token < len(spelt) else b"", final=n == len(tokens))
            for n, token in enumerate(tokens, start=1)
        ]

    @functools.cached_property
    def token_bytes(self) -> list[bytes]:
        """What each token adds to the text. A token can hold part of a character."""
        pieces = self.tokenizer.convert_ids_to_tokens(range(len(self.tokenizer)))
        added = self.tokenizer.get_added_vocab()
        decoder = json.loads(self.tokenizer.backend_tokenizer.to_str())["decoder"]
        alphabet = _byte_alphabet() if "ByteLevel" in json.dumps(decoder) else None

        def spell(piece: str) -> bytes:
            if piece in added:
                return piece.encode()
            if alphabet:
                return bytes(alphabet[letter] for letter in piece if letter in alphabet)
            if re.fullmatch("<0x[0-9A-F]{2}>", piece):
                return bytes.fromhex(piece[3:5])
            return piece.replace("\N{LOWER ONE EIGHTH BLOCK}", " ").encode()

        return [spell(piece or "") for piece in pieces]


def _in_parts(message: dict[str, Any]) -> dict[str, Any]:
    """As a vision-language template wants it. A marker follows each image, to take its place."""
    if not isinstance(text := message.get("content"), str):
        return message
    parts = list[dict[str, str]]()
    for part in images.split(text) or [""]:
        parts += [{"type": "image"}] * (not isinstance(part, str))
        parts += [{"type": "text", "text": str(part)}]
    return message | {"content": parts}


@functools.cache
def _warn_of_blindness(name: str) -> None:
    logger.warning("%s has no vision tower, and reads the text without its images.", name)


def _byte_alphabet() -> dict[str, int]:
    """Byte-level BPE writes a printable byte as itself, and the others as letters from U+0100."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = sorted(set(range(256)) - set(printable))
    return {chr(b): b for b in printable} | {chr(256 + i): b for i, b in enumerate(others)}


def open_chat(
    folder: Path,
    eos_ids: Iterable[int],
    use_template: bool = True,
    template_options: Mapping[str, Any] | None = None,
    imager: Imager | None = None,
    drops_images: bool = False,
) -> Chat:
    """The tokenizer in a model's folder. Its own EOS and end of turn join the ids given."""
    if not any(
        (folder / name).exists() for name in ("tokenizer.json", "vocab.json", "tokenizer.model")
    ):
        raise InputError(f"{folder} holds no tokenizer.")
    try:
        tokenizer = _tokenizer_class(folder).from_pretrained(folder)
    except Exception as error:  # The tokenizers library raises plain Exception.
        raise InputError(f"The tokenizer in {folder} cannot be loaded: {error}") from error
    if (own := folder / "chat_template.json").exists():  # A processor's, which knows of images.
        tokenizer.chat_template = json.loads(own.read_bytes())["chat_template"]
    ids: set[Any] = {*eos_ids, tokenizer.eos_token_id, _end_of_turn(tokenizer)} - {None}
    templated = use_template and bool(tokenizer.chat_template)
    return Chat(
        tokenizer, tuple(sorted(ids)), templated, template_options or {}, imager, drops_images
    )


def _tokenizer_class(folder: Path) -> Any:
    """`AutoTokenizer` imports PyTorch if it is installed, so it gets only the unusual cases."""
    import transformers

    with contextlib.suppress(OSError, KeyError):
        family = json.loads((folder / "config.json").read_bytes())["model_type"]
        settings = json.loads((folder / "tokenizer_config.json").read_bytes())
        if settings["tokenizer_class"] in _TAKEN_AS_NAMED[family] and "auto_map" not in settings:
            return getattr(transformers, settings["tokenizer_class"])
    return transformers.AutoTokenizer


def _end_of_turn(tokenizer: Any) -> int | None:
    """The special token that the template puts after a reply. Some configs do not list it."""
    turns = [{"role": "user", "content": "q"}, {"role": "assistant", "content": "zzz"}]
    try:
        text = tokenizer.apply_chat_template(turns, tokenize=False)
    except (jinja2.TemplateError, ValueError, TypeError):
        return None
    after = tokenizer.encode(text.partition("zzz")[2].strip(), add_special_tokens=False)
    token = tokenizer.added_tokens_decoder.get(after[0]) if after else None
    return after[0] if token and token.special else None
