"""Training a scorer: labelled rows, the loss's gradient over micro-batches, and its value."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from rlx import compiling, losses
from rlx.config import Component
from rlx.data import comparisons, labels, solutions, stacking
from rlx.data.batches import Encoded
from rlx.data.comparisons import Example
from rlx.data.image_tokens import first_tokens
from rlx.data.rows import Row
from rlx.errors import InputError
from rlx.jobs.descent import Descent, Gradient, as_means
from rlx.jobs.scorers.scorer import Found, Scorer, merged
from rlx.losses.terms import active
from rlx.models import heads
from rlx.types import Variables
from rlx.verdicts import Features, Labels, Verdict, demands


def check_loss(key: str, loss: Mapping[str, Component]) -> None:
    if not active(loss):
        raise InputError(f"{key} has no term with a weight other than 0.")
    for name, term in loss.items():
        if not hasattr(term.fn, "demands"):
            raise InputError(
                f"{key}.{name} is no loss on comparisons. Mark one of your own with "
                "@verdicts.scoring(...)."
            )
        term.check_call(f"{key}.{name}", "verdict", "labels")


def check_steps(key: str, loss: Mapping[str, Component], steps: bool) -> None:
    """Refuses terms that compare rivals for a scorer of `steps`, and those on steps for others."""
    for name, term in active(loss).items():
        own = demands(term)
        if steps and (own.labels == "pairs" or "mismatched" in own.reads):
            raise InputError(f"{key}.{name} compares completions, but this model scores steps.")
        if own.steps and not steps:
            raise InputError(
                f"{key}.{name} is a loss on steps: see recipes.process_reward_model()."
            )


def encode(scorer: Scorer, limit: int | None, row: Row) -> Encoded:
    """A labelled row, with its conversations cut to `limit` tokens."""
    needed = frozenset(filter(None, (demands(member).labels for member in scorer.members)))
    if scorer.settings.backbone.steps:
        if (correct := solutions.outcome(row)) is not None:
            row = row | {solutions.OUTCOME: correct}
        texts, given = solutions.steps_of(row), solutions.labels_of(row, bool(needed))
    else:
        texts, given = labels.completions_of(row), labels.labels_of(row, needed)
    whole = scorer.example(row, texts, labelled=True)
    example, tally = comparisons.fit(whole._replace(labels=given), limit)
    return Encoded((example or whole).longest, (), example, tally, usable=example is not None)


class ScorerLearner(Descent):
    """The compiled programs for one scorer, loss and optimiser. Shapes are taken from `like`."""

    def __init__(
        self, scorer: Scorer, loss: Mapping[str, Component], optimizer: Component, like: Example
    ) -> None:
        self.scorer, self.terms, size = scorer, active(loss), stacking.group_size([like])
        self._like = scorer.features([like], size, {})
        self._check(stacking.stack_labels([like], size))
        super().__init__(
            scorer.layout,
            scorer.abstract(self._like),
            optimizer,
            scorer.backbone.is_large,
            scorer.backbone.frozen_tower,
        )
        self._whole_batch = any(demands(member).whole_batch for member in scorer.members)
        self.accumulate = compiling.jit(
            self.layout,
            _accumulate,
            on_rows=True,
            static_argnums=0,
            donate_argnums=1,
            out_shardings=(self.shardings, self.layout.replicated),
        )

    def start(self, key: jax.Array) -> tuple[Variables, Any]:
        params = self.scorer.start(self._like, key)
        return params, self.init_moments(params)

    def gradients(
        self,
        params: Variables,
        examples: Sequence[Example],
        fixed: Found,
        key: jax.Array,
        step: int,
        meanwhile: Callable[[], object] = lambda: None,
    ) -> Gradient:
        """`fixed` has the features that no training changes."""
        scorer, backbone, size = self.scorer, self.scorer.backbone, stacking.group_size(examples)
        frozen, everyone = {} if scorer.is_frozen else scorer.frozen, np.ones(len(examples), bool)
        known = fixed | self.mismatched(params, examples, size)
        parts: Sequence[Any] = [(None, None)]
        if not scorer.is_frozen:
            parts = backbone.micro_batches(examples, size, trains=True)
        # Usually a micro-batch holds whole groups, and adds their share of the loss. Otherwise it
        # carries the whole loss's gradient back through its own completions.
        is_coupled = len(parts) > 1 and (
            self._whole_batch or np.sum([present.any(1) for _, present in parts], 0).max() > 1
        )
        if is_coupled:
            known |= scorer.pool(backbone, frozen | params, parts, (len(examples), size))
        features = scorer.features(examples, size, known)
        batch = self.layout.put((features, stacking.stack_labels(examples, size, step)))
        grads, sums = self.zeros(params), list[Any]()
        for n, (rows, present) in enumerate(parts):
            counted = everyone if is_coupled or present is None else present.any(1)
            share = self.layout.put((present, counted, np.bool_(n == 0 or not is_coupled)))
            self.make_room(sums)
            grads, part = self.accumulate(
                backbone.pooling,
                grads,
                params,
                frozen,
                rows,
                share,
                *batch,
                scorer.head,
                self.terms,
                key,
            )
            if n == 0 or not is_coupled:
                sums.append(part)
        meanwhile()
        self.make_room(grads)
        return Gradient(grads, as_means(sums))

    def mismatched(self, params: Variables, examples: Sequence[Example], size: int) -> Found:
        """The mean log-ratio of each row's completions after the next row's prompt."""
        scorer, real = self.scorer, [example for example in examples if example.completions]
        if "mismatched" not in scorer.reads:
            return {}
        room, before = scorer.settings.prompts.max_tokens, real[-1:] + real[:-1]
        swapped = [
            Example(
                own.prompt,
                [first_tokens(tokens, room - len(own.prompt)) for tokens in other.completions],
            )
            for own, other in zip(real, before, strict=True)
        ]
        swapped += [Example()] * (len(examples) - len(real))
        ratios = scorer.read(scorer.frozen | params, swapped, size)["logprobs"]
        ratios = ratios - scorer.read_reference(swapped, size)["reference"]
        return {"mismatched": ratios[stacking.stack_lengths(swapped, size) > 0].mean()}

    def loss(self, verdict: Verdict, given: Labels) -> dict[str, float]:
        """The loss and its logs, of a verdict that has been given."""
        return as_means([compiling.program(self.layout, _loss)(self.terms, verdict, given)])

    def _check(self, given: Labels) -> None:
        """Runs the head and each term on shapes."""
        culprit, head = "config.head", self.scorer.head
        try:
            key = jax.random.key(0)
            weights = jax.eval_shape(heads.initialize, head, self._like, key)
            verdict = jax.eval_shape(heads.apply, head, weights, self._like, key)
            for name, term in self.terms.items():
                culprit = f"The loss term {name!r}"
                jax.eval_shape(_loss, {name: term}, verdict, given)
        except InputError as error:
            raise InputError(f"{culprit} cannot work. {error}") from None
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".partition("\n")[0]
            raise InputError(f"{culprit} cannot work. {cause}") from error
        if self.scorer.is_frozen and not weights:
            raise InputError("The backbone is frozen and the head has no weights: nothing learns.")


def _loss(terms: Mapping[str, Component], verdict: Verdict, given: Labels) -> dict[str, Array]:
    return losses.evaluate(terms, verdict, given, jnp.ones((1, 1, 1), bool))[1]


def _accumulate(
    pooling: Any,
    grads: Variables,
    params: Variables,
    frozen: Variables,
    rows: Any,
    share: tuple[Bool[Array, "B G"], Bool[Array, " B"], Bool[Array, ""]],
    features: Features,
    given: Labels,
    head: Component,
    terms: Mapping[str, Component],
    key: jax.Array,
) -> tuple[Variables, dict[str, Array]]:
    present, counted, trains_head = share

    def loss(params: Variables) -> tuple[Array, dict[str, Array]]:
        seen, backbone = features, {name: x for name, x in params.items() if name != "head"}
        if rows is not None:
            live = pooling(frozen | backbone, rows, present.shape)
            seen = merged(features, live, present, jnp)
        once = functools.partial(jnp.where, trains_head)
        weights = jax.tree.map(once, params["head"], jax.lax.stop_gradient(params["head"]))
        verdict = heads.apply(head, weights, seen, key)
        return losses.evaluate(terms, verdict, given, counted[:, None, None])

    more, metrics = jax.grad(loss, has_aux=True)(params)
    return jax.tree.map(jnp.add, grads, more), metrics
