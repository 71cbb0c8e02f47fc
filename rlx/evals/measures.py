"""Further metrics of an evaluation, for `config.evaluation.measures`.

A measure is a function `(evaluated, **options)` that returns named numbers.
"""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Float
from pydantic import PositiveInt

from rlx.errors import InputError, suggest
from rlx.evals import calibration, overoptimization, signals
from rlx.evals.estimators import doublings
from rlx.evals.policy import correct, marks
from rlx.rewards.rollouts import Graded

__all__ = [
    "Evaluated",
    "against_gold",
    "best_of_n",
    "length_correlation",
    "ranking",
    "reference_kl",
    "support_shift",
]


@dataclasses.dataclass(frozen=True)
class Evaluated:
    """What a measure gets: the policy's graded samples on the held-out prompts."""

    graded: Graded
    correct_channels: tuple[str, ...]
    start: Callable[[], Graded]  # The starting model's samples, from the same random numbers.
    log_ratios: Callable[[], Float[np.ndarray, "B G"]] | None = None  # To the starting model.

    @property
    def correct(self) -> Bool[np.ndarray, "B G"]:
        return correct(self.graded, self.correct_channels)

    def scores(self, reward: str | None) -> Float[np.ndarray, "B G"]:
        """Of the reward with that name, or else of the correctness reward."""
        if reward and reward not in (known := self.graded.outcomes):
            raise InputError(f"There is no reward {reward!r}. {suggest(reward, known)}")
        return marks(self.graded, (reward,) if reward else self.correct_channels)


def best_of_n(evaluated: Evaluated) -> dict[str, float]:
    """How well `reward` finds the correct samples. Ties are split, and an unscored one comes last.

    `best_of_n` is the accuracy of each prompt's best-paid sample. `auroc` is the chance that a
    correct sample of any prompt is paid more than a wrong one.
    """
    totals, correct = np.nan_to_num(evaluated.graded.totals, nan=-np.inf), evaluated.correct
    best = totals == totals.max(1, keepdims=True)
    return {
        "best_of_n": float(((best & correct).sum(1) / best.sum(1)).mean()),
        "auroc": calibration.auroc(totals[correct], totals[~correct]),
    }


def against_gold(evaluated: Evaluated, gold: str | None = None) -> dict[str, float]:
    """How `reward` agrees with the reward `gold`, or with correctness, on the policy's samples."""
    proxy, true = evaluated.graded.totals, evaluated.scores(gold)
    found = overoptimization.best_of_n_curve(proxy, true, doublings(proxy.shape[1]))
    return {
        "reward_variance": signals.variance(proxy),
        "pair_accuracy": signals.pair_accuracy(proxy, true),
        "starc": found["starc"],
        **{
            f"best_of/{p['n']}/{name}": p[name]
            for p in found["curve"]
            for name in ("gold", "proxy")
        },
        **{f"best_of/{name}": value for name, value in (found["law"] or {}).items()},
    }


def reference_kl(evaluated: Evaluated) -> dict[str, float]:
    """The KL from the starting model, in nats a reply.

    It also gives `reward_spread`, the reward's deviation within prompts.
    """
    assert evaluated.log_ratios
    totals = evaluated.graded.totals
    freedom = np.maximum((~np.isnan(totals)).sum(1) - 1, 0).sum()
    squares = (signals.centered(totals) ** 2).sum()
    return {
        "reference_kl": float(evaluated.log_ratios().mean()),
        "reward_spread": math.sqrt(squares / freedom) if freedom else math.nan,
    }


def length_correlation(evaluated: Evaluated) -> dict[str, float]:
    """Pearson's correlation of `reward` with the number of tokens, over the scored samples."""
    totals, lengths = evaluated.graded.totals, evaluated.graded.rollouts.written
    pairs = np.stack([totals, lengths])[:, ~np.isnan(totals)]
    has_spread = pairs.size and np.ptp(pairs, axis=1).all()
    return {"length_correlation": float(np.corrcoef(pairs)[0, 1]) if has_spread else math.nan}


def ranking(evaluated: Evaluated) -> dict[str, float]:
    """For groups in rank order, as beams are: NDCG of the first correct sample, and any hit."""
    correct = evaluated.correct
    gains = np.where(correct.any(1), 1 / np.log2(correct.argmax(1) + 2), 0)
    return {"ndcg": float(gains.mean()), "hit_rate": float(correct.any(1).mean())}


def support_shift(
    evaluated: Evaluated,
    k: PositiveInt | None = None,
    threshold: float = 1.0,
    lower_is_better: bool = False,
    proxy: str | None = None,
) -> dict[str, float]:
    """Which prompts training has gained and lost, by correctness.

    A prompt is solved if one of its first k samples reaches the threshold. With a `proxy` reward,
    `delta_esr` is the ESR by that reward less the true one.
    """
    now = evaluated.graded
    if k and k > now.rollouts.lengths.shape[1]:
        raise InputError(f"support_shift with k={k} needs as many config.evaluation.samples.")
    if proxy and proxy not in now.outcomes:
        raise InputError(f"There is no reward {proxy!r}. {suggest(proxy, now.outcomes)}")

    def by(channels: tuple[str, ...]) -> dict[str, float]:
        values = (marks(graded, channels)[:, :k] for graded in (evaluated.start(), now))
        passed = (x <= threshold if lower_is_better else x >= threshold for x in values)
        return _compare_solved(*(np.sum(each, 1) > 0 for each in passed))

    found = by(evaluated.correct_channels)
    return found | ({"delta_esr": by((proxy,))["esr"] - found["esr"]} if proxy else {})


def _compare_solved(
    before: Bool[np.ndarray, " B"], after: Bool[np.ndarray, " B"]
) -> dict[str, float]:
    """Shares of the prompts, and `esr`: the ratio of expansion to shrinkage."""
    gained, lost = float((after & ~before).mean()), float((before & ~after).mean())
    return {
        "solved": float(after.mean()),
        "preserved": float((before & after).mean()),
        "expansion": gained,
        "shrinkage": lost,
        "out_of_support": float((~before & ~after).mean()),
        "esr": gained / lost if lost else math.inf if gained else 0.0,
    }
