"""A model on the mesh as a judge."""

import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Array, Float

from rlx.data.chat import Chat
from rlx.data.forced import Forced, force
from rlx.data.prompts import Messages
from rlx.errors import InputError
from rlx.judges.cases import Answer, Request
from rlx.judges.questions import escaped
from rlx.meter import Meter
from rlx.models.layers import Blueprint
from rlx.models.policy import ComputeSettings
from rlx.models.reading import Prediction, Reader
from rlx.sampling import Sampler, SamplingSettings
from rlx.types import Rollouts, Variables

TEMPLATE_OPTIONS = "chat_template_kwargs"  # The field of `extra`, as servers name it.
CUT_OFF = "the judge's answer was cut off at its max_tokens"


class LocalModel:
    """It holds no weights. With them, `answer` is a `Backend`."""

    def __init__(
        self, blueprint: Blueprint, chat: Chat, compute: ComputeSettings, meter: Meter
    ) -> None:
        self.blueprint, self.chat, self.meter = blueprint, chat, meter
        # A wave that was sized for whole groups would leave most slots empty.
        wave = compute.wave_prompts and max(compute.wave_prompts, compute.slots // 2)
        self.compute = dataclasses.replace(compute, wave_prompts=wave)
        special = (t.content for t in chat.tokenizer.added_tokens_decoder.values() if t.special)
        self._special = re.compile("|".join(map(re.escape, special)) or "(?!)")

    def answer(
        self,
        variables: Variables,
        asked: Sequence[Messages],
        request: Request,
        counts: collections.Counter[str],
    ) -> list[list[Answer]]:
        """Nothing is cut to fit, since a policy could hide text past the limit."""
        # A model that would think first has no label as its first token.
        options = {"enable_thinking": False} if request.direct else {}
        options |= {**self.chat.template_options, **(request.extra.get(TEMPLATE_OPTIONS) or {})}
        chat = dataclasses.replace(self.chat, template_options=options)
        prompts = [self._encode(chat, messages) for messages in asked]
        room = self.blueprint.architecture.max_positions
        room -= 1 if request.direct else request.max_tokens
        fitting = [prompt for prompt in prompts if len(prompt) <= room]
        counts["judge/read_tokens"] += sum(map(len, fitting))
        reader = Reader(self.blueprint, self.compute, variables, meter=self.meter)
        ask = self._glance if request.direct else self._write
        found = iter(ask(reader, fitting, request, counts) if fitting else ())
        too_long = [Answer(failure="the question is too long for the judge")] * request.samples
        return [next(found) if len(prompt) <= room else too_long for prompt in prompts]

    def _glance(
        self,
        reader: Reader,
        prompts: Sequence[Sequence[int]],
        request: Request,
        counts: collections.Counter[str],
    ) -> list[list[Answer]]:
        forced = force(prompts, [[Forced(target=[0])]] * len(prompts), width=1)
        counts["judge/written_tokens"] += len(prompts)
        chances = label_chances(reader, self.chat, forced, request.labels)
        return [[Answer("", [0], own)] * request.samples for own in chances[:, 0]]

    def _write(
        self,
        reader: Reader,
        prompts: Sequence[Sequence[int]],
        request: Request,
        counts: collections.Counter[str],
    ) -> list[list[Answer]]:
        rollouts = self._sampler(
            reader.variables,
            self._sampler.padded(prompts),
            jax.random.key(request.seed),
            group_size=request.samples,
            temperature=request.temperature,
            max_tokens=request.max_tokens,
        )
        rollouts = jax.tree.map(lambda x: x[: len(prompts)], rollouts)
        counts["judge/written_tokens"] += int(rollouts.lengths.sum())
        return answers_of(reader, self.chat, rollouts, request.labels if request.soft else ())

    @functools.cached_property
    def _sampler(self) -> Sampler:
        return Sampler(self.blueprint, self.chat, SamplingSettings(), self.compute, self.meter)

    def _encode(self, chat: Chat, messages: Messages) -> list[int]:
        plain = [turn | {"content": escaped(self._special, turn["content"])} for turn in messages]
        if chat.templated or (len(plain) > 1 and chat.tokenizer.chat_template):
            return chat.encode(plain)
        return chat.encode("\n".join(turn["content"] for turn in plain))


def answers_of(
    reader: Reader, chat: Chat, rollouts: Rollouts, labels: tuple[str, ...] = ()
) -> list[list[Answer]]:
    """What a model has written. With `labels`, one more pass gives their chances."""
    chances = label_chances(reader, chat, rollouts, labels) if labels else None
    finished = np.asarray(rollouts.finished)

    def answer(b: int, g: int, tokens: list[int]) -> Answer:
        ended = bool(tokens) and tokens[-1] in chat.eos_ids
        pieces = chat.pieces(tokens[:-1] if ended else tokens)
        starts = [0, *itertools.accumulate(map(len, pieces))][:-1]
        own = None if chances is None else chances[b, g]
        return Answer("".join(pieces), starts, own, None if finished[b, g] else CUT_OFF)

    groups = enumerate(rollouts.unpadded(rollouts.tokens))
    return [[answer(b, g, tokens) for g, tokens in enumerate(group)] for b, group in groups]


def label_chances(
    reader: Reader, chat: Chat, rollouts: Rollouts, labels: tuple[str, ...]
) -> Float[np.ndarray, "B G T L"]:
    """In place of each token, at temperature 1, and summed over each label's spellings."""
    owners = label_tokens(chat, labels)
    found = dataclasses.replace(reader, temperature=1.0).read(rollouts, _of, tokens=tuple(owners))
    return np.float64(found) @ np.eye(len(labels))[list(owners.values())]


def label_tokens(chat: Chat, labels: Sequence[str]) -> dict[int, int]:
    """The first token of each label, in any case and after a space, with that label's place."""

    def first(text: str) -> int | None:
        tokens = chat.encode_part(text)[:1]
        return tokens[0] if tokens and chat.decode(tokens).strip() else None

    claims = collections.defaultdict[int | None, set[int]](set)
    for n, label in enumerate(labels):
        for spelling in (label, label.lower(), label.upper(), label.capitalize()):
            claims[first(spelling)].add(n)
            claims[first(f" {spelling}")].add(n)
    owners = {
        token: min(own) for token, own in claims.items() if token is not None and len(own) == 1
    }
    for label in labels:
        if first(label) not in owners and first(f" {label}") not in owners:
            raise InputError(
                f"The label {label!r} has no first token of its own among {', '.join(labels)}, so "
                "its probability cannot be read."
            )
    return owners


def _of(prediction: Prediction, tokens: tuple[int, ...]) -> Float[Array, "R C N"]:
    return jax.nn.softmax(prediction.logits)[..., np.array(tokens)]
