"""Several output heads on one decoder: a job that trains them, and one that samples from mixes.

Axes: K heads, V the vocabulary, E the decoder's width.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int
from pydantic import NonNegativeFloat, NonNegativeInt

from rlx import InputError, compiling
from rlx.checkpoints import read_part
from rlx.data.comparisons import Example
from rlx.errors import suggest
from rlx.jobs import base, rl
from rlx.jobs.base import Report
from rlx.jobs.preference import Preference, PreferenceSettings
from rlx.jobs.rl_settings import RLSettings
from rlx.jobs.scorers.backbones import DecoderBackbone, MicroBatch
from rlx.jobs.scorers.scorer import Scorer
from rlx.jobs.scorers.settings import BackboneSettings
from rlx.losses.terms import active
from rlx.models import decoder, policy
from rlx.models.layers import Blueprint
from rlx.models.pooling import DecoderPooling, DecoderRows, Pooled
from rlx.models.sources import open_run
from rlx.sampling import Sampler
from rlx.types import Variables


def untied(blueprint: Blueprint) -> Blueprint:
    architecture = dataclasses.replace(blueprint.architecture, tied_head=False)
    return dataclasses.replace(blueprint, architecture=architecture)


def with_head(variables: Variables, head: Float[Array, "V E"]) -> Variables:
    """A plain `untied` decoder's variables."""
    rest = {name: tree for name, tree in variables.items() if name != "heads"}
    return rest | {"params": variables["params"] | {"lm_head": head}}


def mix(heads: Float[Array, "K V E"], weights: Float[Any, " K"]) -> Float[Array, "V E"]:
    """Heads are linear, so this one's logits are the weighted mean of theirs, before any cap."""
    return jnp.tensordot(weights / weights.sum(), heads, 1, precision="highest")


def abstract_heads(blueprint: Blueprint, count: int) -> jax.ShapeDtypeStruct:
    arch, sharding = blueprint.architecture, blueprint.layout.sharding(None, "vocab", "embed")
    return jax.ShapeDtypeStruct((count, arch.vocab, arch.width), jnp.float32, sharding=sharding)


def _headless(variables: Variables) -> Variables:
    return {
        name: {key: x for key, x in tree.items() if key != "lm_head"}
        for name, tree in variables.items()
    }


class _RoutedRows(struct.PyTreeNode):
    rows: DecoderRows
    head: Int[Array, ""]


class _RoutedPooling(DecoderPooling):
    def __call__(self, variables: Variables, rows: Any, shape: tuple[int, int]) -> Pooled:
        own = with_head(variables, variables["heads"][rows.head])
        return super().__call__(own, rows.rows, shape)


class _Routed(DecoderBackbone):
    """Each objective's rows have micro-batches of their own, so a token meets one head only."""

    def __init__(self, scorer: Scorer, column: str, count: int, noise: float) -> None:
        assert isinstance(scorer.backbone, DecoderBackbone)
        super().__init__(scorer.settings, scorer.reads, scorer.words, scorer.backbone.model)
        self.column, self.count, self.noise = column, count, noise
        pooling = dataclasses.replace(self.pooling, blueprint=untied(self.blueprint))
        self.pooling = _RoutedPooling(**vars(pooling))

    @property
    def abstract(self) -> Variables:
        return _headless(super().abstract) | {"heads": abstract_heads(self.blueprint, self.count)}

    def trainable(self, key: jax.Array) -> Variables:
        own, like = super().trainable(key), self.abstract["heads"]

        def copies(head: Float[Array, "V E"], key: jax.Array) -> Float[Array, "K V E"]:
            return head + self.noise * jax.random.normal(jax.random.fold_in(key, 2), like.shape)

        start = decoder.head(self.blueprint, self.model.frozen | own)
        heads = compiling.jit(self.layout, copies, out_shardings=like.sharding)(start, key)
        return _headless(own) | {"heads": heads}

    def micro_batches(
        self, examples: Sequence[Example], size: int, trains: bool = False
    ) -> list[MicroBatch]:
        found, routes = [], [example.columns.get(self.column) for example in examples]
        for head in filter(routes.__contains__, range(self.count)):
            own = [e if to == head else Example() for e, to in zip(examples, routes, strict=True)]
            for rows, present in super().micro_batches(own, size, trains):
                routed: Any = _RoutedRows(rows, self.layout.put(np.int32(head)))  # type: ignore[arg-type]
                found.append(MicroBatch(routed, present))
        return found


@dataclasses.dataclass(frozen=True)
class HeadsSettings(BackboneSettings):
    noise: NonNegativeFloat = 0.001  # Added to each copy of the starting model's head.


@dataclasses.dataclass(frozen=True)
class MultiHeadSettings(PreferenceSettings):
    backbone: HeadsSettings = dataclasses.field(default_factory=HeadsSettings)

    @property
    def routing(self) -> tuple[str, int]:
        """The column that has each row's head, and how many heads there are."""
        options = [term.options for term in active(self.loss).values()]
        found = {(own["column"], own["objectives"]) for own in options if "objectives" in own}
        if len(found) != 1:
            raise InputError("config.loss needs one choice of the options column and objectives.")
        return found.pop()


class MultiHead(Preference):
    """Its run is no model until its heads are mixed. They are trained in full, even under LoRA."""

    Settings: ClassVar[type[base.Settings]] = MultiHeadSettings

    def __init__(self, settings: MultiHeadSettings, cleanup: contextlib.ExitStack) -> None:
        super().__init__(settings, cleanup)
        # The plain backbone goes on as the reference.
        self.scorer.backbone = _Routed(self.scorer, *settings.routing, settings.backbone.noise)


@dataclasses.dataclass(frozen=True)
class MixingSettings(RLSettings):
    steps: NonNegativeInt = 0
    heads: str | None = None  # A `MultiHead` run that began at `model`. None is `model` as it is.
    objectives: tuple[str, ...] = ()  # The reward that measures each head's objective.
    mixes: tuple[tuple[NonNegativeFloat, ...], ...] = ()

    def check(self) -> None:
        super().check()
        if self.steps or self.model.lora.rank or not self.evaluation.data:
            raise InputError("Mixing only evaluates: it needs held-out data, no steps and no LoRA.")
        for name in set(self.objectives) - set(self.rewards):
            hint = suggest(name, self.rewards)
            raise InputError(f"config.objectives names {name!r}, which is no reward. {hint}")
        count = len(self.objectives)
        if not self.mixes or any(len(w) != count or not 0 < sum(w) < math.inf for w in self.mixes):
            raise InputError(
                f"config.mixes needs lists of {count} weights, each with a sum above 0."
            )


class Mixing(rl.RL):
    """Samples from each mix of the heads, with the same random numbers.

    `utility@MIX` weighs the objectives' rewards as that mix weighs the heads, and `utility` is its
    mean over the mixes.
    """

    Settings: ClassVar[type[base.Settings]] = MixingSettings

    def __init__(self, settings: MixingSettings, cleanup: contextlib.ExitStack) -> None:
        super().__init__(settings, cleanup)
        self.own, self._trained = settings, open_run(settings.heads) if settings.heads else None
        if self._trained:
            blueprint, chat = untied(self.model.blueprint), self.model.chat
            self.actor.sampler = Sampler(blueprint, chat, settings.sampling, settings.compute)

    def evaluate(self, state: rl.State) -> Report:
        plain = None if self._trained else super().evaluate(state.replace(params=self.model.base))
        metrics, faults, samples, utilities = dict[str, float](), dict[str, str](), [], []
        for given in self.own.mixes:
            weights = np.divide(given, sum(given))
            report = plain or super().evaluate(state.replace(params=self.mixed(weights)))
            assert report
            rewards = [report.metrics[f"reward/{name}"] for name in self.own.objectives]
            utilities.append(float(weights @ rewards))
            label = "_".join(f"{weight:.3g}" for weight in weights)
            found = {"utility": utilities[-1], **report.metrics}
            metrics |= {f"{name}@{label}": value for name, value in found.items()}
            samples += [{**sample, "mix": label} for sample in report.samples]
            faults |= report.faults
        return Report({"utility": float(np.mean(utilities))} | metrics, samples, faults=faults)

    def mixed(self, weights: Float[np.ndarray, " K"]) -> Variables:
        backbone, heads = self._weights
        return with_head(backbone, compiling.jit(self.layout, mix)(heads, weights))

    @functools.cached_property
    def _weights(self) -> tuple[Variables, Float[Array, "K V E"]]:
        trained = self._trained
        assert trained
        like = abstract_heads(self.model.blueprint, len(self.own.objectives))
        heads = read_part(trained.run, trained.manifest, like, "params.heads")
        backbone = _headless(policy.abstract_base(self.model.blueprint))["params"]
        return {"params": trained.load(backbone)}, heads

    def init(self) -> rl.State:
        return rl.State({}, None, (), self.layout.put(np.int32(0)))

    def abstract_state(self) -> rl.State:
        return rl.State({}, None, (), self.layout.describe(np.int32(0)))

    def inputs(self) -> dict[str, str]:
        heads = {"model in config.heads": self._trained.fingerprint()} if self._trained else {}
        return super().inputs() | heads
