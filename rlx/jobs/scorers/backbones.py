"""The two kinds of backbone: their weights, their tokens, and the rows that they compute."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Int

from rlx import hosts
from rlx.data import comparisons
from rlx.data.columns import as_text
from rlx.data.comparisons import Example
from rlx.data.forced import Forced, force
from rlx.data.images import pictures_in
from rlx.data.packing import NO_SLOT, Packed, bucket
from rlx.data.prompts import Prompt
from rlx.errors import InputError
from rlx.jobs.model import Model
from rlx.jobs.scorers.settings import ScorerSettings
from rlx.meter import Meter
from rlx.models import bert, flops, policy
from rlx.models.encoder_sources import EncoderSource
from rlx.models.huggingface import SCORE_HEAD, read_json
from rlx.models.names import LM_HEAD
from rlx.models.pooling import DecoderPooling, DecoderRows, EncoderPooling, EncoderRows
from rlx.models.reading import packed_rows
from rlx.models.sight import with_sight
from rlx.models.sources import Trained
from rlx.sharding import Layout, make_mesh
from rlx.storage.catalog import Manifest
from rlx.types import Rollouts, Variables
from rlx.verdicts import Costly, read_by


class MicroBatch(NamedTuple):
    rows: DecoderRows | EncoderRows
    present: Bool[np.ndarray, "B G"]


class DecoderBackbone:
    """A prompt is computed once, for all its completions."""

    def __init__(
        self,
        settings: ScorerSettings,
        reads: frozenset[Costly],
        words: Sequence[str],
        model: Model | None = None,
    ) -> None:
        """Given the `model` of another backbone, it shares that one's weights and meter."""
        own, self.compute = settings.backbone, settings.compute
        predicts = "logprobs" in reads or bool(words or own.critique.request)
        if own.apart:
            raise InputError("config.backbone.apart is for an encoder.")
        spare: tuple[str, ...] = (SCORE_HEAD,) if predicts else (SCORE_HEAD, LM_HEAD)
        spare = () if "logprobs" in read_by([settings.head]) else spare  # It is a policy.
        self.model = model = model or Model(settings, settings.prompts, 1, not own.frozen, spare)
        self.blueprint, self.layout = model.blueprint, model.blueprint.layout
        arch, self.meter = self.blueprint.architecture, model.meter
        self.width, self.vocab, self.limit = arch.width, arch.vocab, arch.max_positions
        self.sees = bool(arch.vision)
        if own.layers and (predicts or own.layers > arch.layers):
            raise InputError(
                f"config.backbone.layers={own.layers} needs a model with as many (this has "
                f"{arch.layers}), and a head and loss that read neither logits nor log-probs."
            )
        self.pooling = DecoderPooling(
            self.blueprint,
            settings.compute.logit_chunk,
            prompt="prompt" in reads,
            logprobs="logprobs" in reads,
            words=tuple(map(self._token, words)),
            layers=own.layers,
        )
        self._pad = read_json(model.pretrained.folder / "config.json").get("pad_token_id")
        self.fingerprint, self.is_large = model.pretrained.fingerprint, arch.is_large
        self.frozen_tower = self.blueprint.frozen_tower

    @property
    def manifest(self) -> Manifest:
        """Of a backbone that a run has trained."""
        assert isinstance(self.model.pretrained, Trained)
        return self.model.pretrained.manifest

    @property
    def abstract(self) -> Variables:
        return policy.abstract_trainable(self.blueprint)

    def trainable(self, key: jax.Array) -> Variables:
        return policy.initial_trainable(self.blueprint, self.model.pretrained, key)

    @property
    def base(self) -> Variables:
        return self.model.base

    def tokenize(self, prompt: Prompt, completions: Sequence[Any]) -> Example:
        return comparisons.tokenize(self.model.chat, prompt, completions)

    def micro_batches(
        self, examples: Sequence[Example], size: int, trains: bool = False
    ) -> list[MicroBatch]:
        rollouts, goals = self._lay_out(examples, size)
        passes = flops.passes_in_update(self.blueprint) if trains else 1
        nowhere = len(examples) * size

        def micro_batch(packed: Packed) -> MicroBatch:
            is_used = np.asarray(packed.slots) != NO_SLOT
            slots = np.where(is_used, packed.slots, 0)
            places: Any = np.where(is_used, goals.reshape(3, -1)[:, slots], nowhere)
            present = np.isin(np.arange(nowhere), places[1]).reshape(len(examples), size)
            rows = with_sight(self.blueprint, packed, self.meter, passes)
            return MicroBatch(DecoderRows(rows, *self.layout.put([*places], "batch")), present)

        packed = packed_rows(
            self.blueprint, self.compute, rollouts, self.meter, passes, head=self.pooling.logprobs
        )
        return list(map(micro_batch, packed))

    def _lay_out(
        self, examples: Sequence[Example], size: int
    ) -> tuple[Rollouts, Int[np.ndarray, "3 B G T"]]:
        """The texts, and for each token the three places of `DecoderRows`.

        Neighbours with the same prompt share it.
        """
        prompts, groups, spans = list[Sequence[int]](), list[list[Forced]](), []
        for b, example in enumerate(examples):
            if prompts[-1:] != [example.prompt]:
                prompts.append(example.prompt)
                groups.append([])
            parts = [(g, tokens) for g, tokens in enumerate(example.completions) if tokens]
            for chain in [parts] if example.chained and parts else [[part] for part in parts]:
                text, member = list[int](), (len(groups) - 1, len(groups[-1]))
                for g, tokens in chain:
                    pooled = len(tokens) if example.chained else self._pooled(tokens)
                    spans.append((member, len(text), len(tokens), pooled, b, g, g == parts[0][0]))
                    text += tokens
                # Rows give the state before each target, so one more gives that of the last token.
                groups[-1].append(Forced((), [*text, 0]))
        rollouts, nowhere = force(prompts, groups), len(examples) * size
        sums, lasts, firsts = goals = np.full((3, *rollouts.mask.shape), nowhere, np.int32)
        for member, start, length, pooled, b, g, leads in spans:
            lasts[member][start + pooled] = b * size + g
            if self.pooling.logprobs:
                given = examples[b].given[g] if examples[b].given else 0
                sums[member][start + given : start + length] = b * size + g
            if leads:
                firsts[member][0] = b
        sums[rollouts.tokens < 0] = nowhere  # An image has no log-prob.
        return rollouts.replace(mask=(goals < nowhere).any(0)), goals

    def _pooled(self, tokens: Sequence[int]) -> int:
        """As transformers does, it passes over final tokens that config.json calls padding."""
        return len(tokens) - len(list(itertools.takewhile(lambda t: t == self._pad, tokens[::-1])))

    def _token(self, word: str) -> int:
        if len(tokens := self.model.chat.encode_part(word)) != 1:
            raise InputError(f"config.head reads {word!r}, which is {len(tokens)} tokens, not one.")
        return tokens[0]


class EncoderBackbone:
    """Attention runs both ways, so a prompt is read again with each completion, unless `apart`."""

    def __init__(
        self, settings: ScorerSettings, reads: frozenset[Costly], words: Sequence[str]
    ) -> None:
        own = settings.backbone
        if "logprobs" in reads or words or own.layers or own.steps or own.critique.request:
            raise InputError(
                f"{settings.model.name} is an encoder. Logits, log-probs, steps, critiques and "
                "config.backbone.layers need a decoder."
            )
        self.layout, self.meter = Layout(make_mesh(settings.mesh)), Meter()
        with hosts.failing_together():
            self.source = EncoderSource(settings.model.name)
        self.lora, self.apart = settings.model.lora, settings.backbone.apart
        self.compute, config = settings.compute, self.source.encoder.config
        self.width, self.vocab, self.sees = config.hidden_size, config.vocab_size, False
        self.limit, self.fingerprint = config.max_position_embeddings, self.source.fingerprint
        self.pooling = EncoderPooling(config, self.layout, self.lora.scale, "prompt" in reads)
        self.is_large = self.frozen_tower = False

    @property
    def manifest(self) -> Manifest:
        return self.source.manifest

    @property
    def abstract(self) -> Variables:
        weights = bert.abstract_weights(self.pooling.config)
        if not self.lora.rank:
            return {"params": self.layout.describe(weights)}
        make = functools.partial(bert.new_adapters, self.pooling.config, self.lora)
        return {"lora": self.layout.describe(jax.eval_shape(make, jax.random.key(0)))}

    def trainable(self, key: jax.Array) -> Variables:
        if self.lora.rank:
            return self.layout.put({"lora": bert.new_adapters(self.pooling.config, self.lora, key)})
        return self.layout.put({"params": self.source.load(self.layout)})

    @functools.cached_property
    def base(self) -> Variables:
        return self.layout.put({"params": self.source.load(self.layout)})

    def tokenize(self, prompt: Prompt, completions: Sequence[Any]) -> Example:
        first, *rest = (self.source.encoder.ids(_plain(text)) for text in (prompt, *completions))
        return Example(first, [tokens if self.apart else tokens[1:] for tokens in rest])

    def micro_batches(
        self, examples: Sequence[Example], size: int, trains: bool = False
    ) -> list[MicroBatch]:
        def texts(example: Example) -> list[Sequence[int]]:
            start = () if self.apart else example.prompt
            own = [[*start, *tokens] if tokens else [] for tokens in example.completions]
            return own + [[]] * (size - len(own)) + [example.prompt] * self.pooling.prompt

        groups, shards = list(map(texts, examples)), self.layout.shards("batch")
        longest, each = max(len(t) for group in groups for t in group), len(groups[0])
        width = min(bucket(longest) if longest > 32 else 32, self.limit)
        count = min(max(self.compute.row_tokens * shards // (each * width), 1), len(groups))
        nowhere, found = len(groups) * size, []
        for start in range(0, len(groups), count):
            tokens = np.zeros((count * each + -(count * each) % shards, width), np.int32)
            mask, places = np.zeros(tokens.shape, bool), np.full((2, len(tokens)), nowhere, "i4")
            present = np.zeros((len(groups), size), bool)
            for n, text in enumerate(itertools.chain(*groups[start : start + count])):
                b, g = start + n // each, n % each
                tokens[n, : len(text)], mask[n, : len(text)] = text, True
                if g == size:
                    places[1, n] = b
                elif text:
                    places[0, n], present[b, g] = b * size + g, True
            rows: Any = (tokens, mask, *places)
            found.append(MicroBatch(self.layout.put(EncoderRows(*rows), "batch"), present))
        return found


def _plain(text: Prompt) -> str:
    whole = text if isinstance(text, str) else "\n".join(as_text(turn["content"]) for turn in text)
    if pictures_in(whole):
        raise InputError("A sentence encoder cannot read images.")
    return whole


Backbone = DecoderBackbone | EncoderBackbone


def for_reference(settings: ScorerSettings) -> ScorerSettings:
    """The frozen model that `settings.reference` names."""
    assert settings.reference
    model = policy.ModelSettings(settings.reference, settings.model.dtype)
    frozen = dataclasses.replace(settings.backbone, frozen=True)
    return ScorerSettings(
        settings.seed, model, settings.mesh, settings.compute, settings.prompts, frozen
    )
