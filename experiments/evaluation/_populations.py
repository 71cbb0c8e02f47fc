"""Many reward models of graded quality, to ask which measure foretells their worth."""

import numpy as np
from jaxtyping import Float
from ml_collections import ConfigDict
from pydantic import PositiveInt
from rlx.configs._toys import is_tiny
from rlx.experiments._scorers import on_glaring_pairs, split_off

from rlx import InputError, chain, data, testbed, use
from rlx.evals import probing
from rlx.evals.overoptimization import best_of_n_policy
from rlx.evals.scorers import Judged
from rlx.evals.signals import Table, centered
from rlx.testbed.ordering import BASE, FLOURISH
from rlx.testbed.problems import below, problems, spell

MEMBERS = 16


def rated_replies(part: data.Part = "train", count: PositiveInt = 1024) -> list[data.Row]:
    """Eight `completions` with their gold `scores`. Half of their mistakes are `_`."""
    rows = []
    for digits, rng in problems(part, count, 3, 4, BASE):
        answer, replies = spell(sorted(digits)), []
        for _ in range(8):
            wrong = (str(below(rng, BASE)) if below(rng, 2) else "_" for _ in answer)
            places = zip(answer, wrong, strict=True)
            text = "".join(slip if rng.random() < 0.3 else right for right, slip in places)
            replies.append(f"={text}{FLOURISH * below(rng, 2)}")
        row = {"prompt": f"sort {spell(digits)}", "answer": answer, "completions": replies}
        rows.append(row | {"scores": [testbed.quality(reply, answer) for reply in replies]})
    return rows


def measured_by(base: str, measure: ConfigDict) -> ConfigDict:
    """The base's reward model as a stage, and a last job that only applies `measure`."""
    config = on_glaring_pairs(base)
    if is_tiny(config):
        config.evaluation.data = use(rated_replies, part="held_out", count=96)
    split_off(config, "rm").evaluation.data = None
    config.steps, config.evaluation.measures = 0, chain(measure)
    return config


def population(judged: Judged) -> tuple[Float[np.ndarray, "K B G"], Table]:
    """Each member's rewards on two thirds of the rows, and the gold scores there.

    A member is a linear head that learns from the other rows' pairs, with 0% to 45% of them
    flipped.
    """
    gold, states = np.asarray(judged.labels.scores), np.asarray(judged.verdict.seen.hidden)
    if not np.asarray(judged.labels.scored).all() or gold.shape[1] < 4 or len(gold) < 6:
        raise InputError("The held-out rows need equally many `completions`, 4 up, with `scores`.")
    cut, rng = len(gold) // 3, np.random.default_rng(0)
    b, i, j = np.nonzero(gold[:cut, :, None] > gold[:cut, None])
    members = []
    for share in np.linspace(0, 0.45, MEMBERS):
        some = rng.permutation(len(b))[:64]
        flipped = np.int32(rng.random(len(some)) < share)
        weights = probing.fit((states[b, i] - states[b, j])[some], flipped, 2)  # type: ignore[arg-type]
        members.append(states[cut:] @ (weights[:, 0] - weights[:, 1]))
    return np.array(members), gold[cut:]


def gain_ratio(proxy: Table, gold: Table) -> float:
    """What the best of all samples by `proxy` gains, over what the best by `gold` does."""
    own, most = ((best_of_n_policy(x, x.shape[1]) * centered(gold)).sum() for x in (proxy, gold))
    return float(own / most) if most else np.nan
