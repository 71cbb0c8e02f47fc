"""Draft co-training: RL on speculative rollouts, whose draft keeps learning from the policy.

The draft reads early, middle and late states of the policy and the next token's embedding, and
proposes 3 tokens, which one pass of the policy checks. Each step it learns the policy's
distributions on that step's samples. The baseline freezes the same draft, which a stage has fitted
to the starting policy. `tokens_per_pass` leaves out the prompt's pass and the token that it gives,
so plain sampling has 1. It counts passes: this sampler is not built to save seconds.

A recurrent MLP stands in for a transformer layer. Ours: the policy's states, embeddings and head
are detached, so the sum of the two losses is two separate updates, by the same kind of optimiser;
the states come from the sampler's own passes; and the draft's loss unrolls all 3 guesses. The
paper's context and pipeline parallelism are left out.
"""

import contextlib
import copy
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any, ClassVar

import jax
import numpy as np
from flax import struct
from ml_collections import ConfigDict
from pydantic import PositiveInt
from rlx.experiments._comparison import beside
from rlx.experiments.search import _draft
from rlx.experiments.search._speculation import Written, with_draft

from rlx import InputError, Sweep, compiling, recipes, use
from rlx.checkpoints import read_part
from rlx.config import Component, as_config, reference
from rlx.jobs import base, descent, rl
from rlx.jobs.base import Purpose, Report, key_for
from rlx.jobs.collect import draw
from rlx.jobs.descent import Descent, Gradient, Trained
from rlx.jobs.rl_settings import RLSettings
from rlx.models.layers import Blueprint
from rlx.models.sources import open_run
from rlx.optimizers import adamw
from rlx.types import Variables


@dataclasses.dataclass(frozen=True)
class DraftSettings:
    proposals: PositiveInt = 3
    start: str | None = None  # A run whose draft this one begins with. None is random.
    frozen: bool = False
    optimizer: Component = dataclasses.field(default_factory=lambda: Component(adamw))


@dataclasses.dataclass(frozen=True)
class Settings(RLSettings):
    draft: DraftSettings = dataclasses.field(default_factory=DraftSettings)

    def check(self) -> None:
        super().check()
        self.draft.optimizer.check_call("config.draft.optimizer")
        if self.sampling.top_k or self.sampling.top_p or self.decoding:
            raise InputError(
                "Speculative sampling takes no config.decoding, sampling.top_k or sampling.top_p."
            )


class State(rl.State):
    draft: Trained = struct.field(kw_only=True)


@dataclasses.dataclass
class Tally:
    """What speculation has seen during one step or evaluation."""

    tokens: int = 0  # After each sample's first.
    passes: int = 0
    gradients: list[tuple[int, Gradient]] = dataclasses.field(default_factory=list)  # With counts.

    @property
    def metrics(self) -> dict[str, float]:
        return {"tokens_per_pass": self.tokens / self.passes if self.passes else np.nan}


class CoTraining(rl.RL):
    """RL, with its rollouts from speculative sampling. The draft is part of the state."""

    Settings: ClassVar[type[base.Settings]] = Settings

    def __init__(self, settings: Any, cleanup: contextlib.ExitStack) -> None:
        super().__init__(settings, cleanup)
        self.own: DraftSettings = settings.draft
        self._new = functools.partial(_draft.initialize, self.model.blueprint.architecture.width)
        shapes = self.layout.describe(jax.eval_shape(self._new, jax.random.key(0)))
        self.descent = Descent(self.layout, shapes, self.own.optimizer)
        self._start = open_run(self.own.start) if self.own.start else None

    def step(self, state: Any, step: int) -> tuple[State, Report]:
        with self._speculating(state.draft[0], learns=not self.own.frozen) as tally:
            after, report = self.step_policy(state, step)
        draft, metrics, counts, faults = state.draft, tally.metrics, dict(report.counts), {}
        if tally.gradients:
            total = max(sum(count for count, _ in tally.gradients), 1)
            gradient = self.descent.mix([(n / total, part) for n, part in tally.gradients])
            weights, moments, update = self.descent.descend(draft[0], draft[1], gradient)
            draft = (weights, moments)
            means, skipped, fault = descent.summarize([update])
            metrics |= {f"draft/{name}": value for name, value in means.items()}
            counts["skipped_updates"] = counts.get("skipped_updates", 0) + skipped
            faults = {"draft/update": f"for the draft, {fault}"} if fault else {}
        fields: dict[str, Any] = vars(after) | {"draft": draft}
        return State(**fields), dataclasses.replace(
            report,
            metrics={**report.metrics, **metrics},
            counts=counts | {"policy_passes": tally.passes},
            faults={**report.faults, **faults},
        )

    def step_policy(self, state: State, step: int) -> tuple[rl.State, Report]:
        return super().step(state, step)

    def evaluate(self, state: Any) -> Report | None:
        """Quality by the plain sampler, and speculation with the settings of training."""
        if (report := super().evaluate(state)) and self.held_out:
            weights, key = (
                self.model.frozen | state.params,
                key_for(self.settings.seed, Purpose.EVALUATE),
            )
            with self._speculating(state.draft[0]) as tally:
                self.actor.sampler(weights, self.held_out.tokens, key)
            return dataclasses.replace(report, metrics={**tally.metrics, **report.metrics})
        return report

    def init(self) -> State:
        if self._start:
            where = (self._start.run, self._start.manifest)
            draft = read_part(*where, self.descent.abstract[0], "draft.0")
        else:
            key = jax.random.fold_in(key_for(self.settings.seed, Purpose.INITIALIZE), 1)
            draft = compiling.jit(self.layout, self._new, out_shardings=self.layout.replicated)(key)
        with self._speculating(draft):  # For `sample_ahead`.
            return State(**vars(super().init()), draft=(draft, self.descent.init_moments(draft)))

    def abstract_state(self) -> State:
        return State(**vars(super().abstract_state()), draft=self.descent.abstract)

    def inputs(self) -> dict[str, str]:
        start = {"model in config.draft": self._start.fingerprint()} if self._start else {}
        return super().inputs() | start

    @contextlib.contextmanager
    def _speculating(self, draft: Variables, learns: bool = False) -> Iterator[Tally]:
        """Within the block, the actor samples with this draft."""
        plain, tally, settings = self.actor.sampler, Tally(), self.settings

        # The gradient is taken at once, since the policy's update uses up these weights.
        def watch(policy: Variables, written: Written) -> None:
            tally.tokens += int(np.maximum(np.asarray(written.lengths) - 1, 0).sum())
            tally.passes += int(np.asarray(written.passes).sum())
            if learns:
                run = compiling.program(self.layout, _gradient, static_argnums=(0, 1, 2))
                static = (plain.blueprint, self.own.proposals, settings.compute.logit_chunk)
                temperature = float(settings.sampling.temperature)
                (loss, count), grads = run(*static, draft, policy, written, temperature)
                tally.gradients.append((int(count), Gradient(grads, {"loss": float(loss)})))

        self.actor.sampler = with_draft(plain, draft, self.own.proposals, watch)
        try:
            yield tally
        finally:
            self.actor.sampler = plain


class Fitting(CoTraining):
    """Only the draft learns, from samples of a policy that stays as it is."""

    def step_policy(self, state: State, step: int) -> tuple[rl.State, Report]:
        batches, position = self.collector.batches, int(state.position)
        key = key_for(self.settings.seed, Purpose.SAMPLE, step)
        draw(self.actor, batches, self.model.frozen | state.params, position, key)
        return state.replace(position=self.layout.put(np.int32(batches.after(position)))), Report(
            {}
        )


def _gradient(
    blueprint: Blueprint,
    proposals: int,
    chunk: int,
    draft: Variables,
    policy: Variables,
    written: Written,
    temperature: float,
) -> Any:
    samples = (written.states, written.tokens, written.mask)
    return jax.value_and_grad(_draft.loss, has_aux=True)(
        draft, blueprint, policy, *samples, temperature, proposals, chunk
    )


def get_config(base: str = "tiny", frozen: bool = False) -> ConfigDict:
    config = recipes.load(base)
    config.job, config.draft = reference(CoTraining), as_config(DraftSettings())
    config.stages.draft = fitting = copy.deepcopy(config)
    fitting.job, fitting.stages, fitting.evaluation.data = reference(Fitting), {}, None
    fitting.steps, fitting.fixed_seed, fitting.seed = 300, True, 2**31
    fitting.draft.optimizer = use(
        adamw, learning_rate=3e-3, b2=0.99, warmup_updates=10, decay_updates=fitting.steps
    )
    config.draft.start, config.draft.frozen = "stage:draft", frozen
    config.draft.optimizer = copy.deepcopy(config.optimizer)
    return config


def get_sweep(base: str = "tiny") -> Sweep:
    method, frozen = get_config(base), get_config(base, frozen=True)
    return beside("co_trained", method, frozen, "tokens_per_pass", baseline="frozen")
