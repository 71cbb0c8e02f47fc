"""SMART-Med: a router says whether it is certain, and only if not do specialists consult.

Three of them then speak in two rounds, and the commonest answer stands. The router is paid by a
table: 1 or 0.8 if it is right and certain or not, and -0.5 or 0.25 if it is wrong. The baseline
pays it only for being right. The claim is fewer `confident_errors`; trials also give the team's
accuracy and its turns.

A digit that is true with a stated chance stands in for a case with images. Its replies hold no
reasoning, so the paper's judge of that is left out, as is its curriculum. A vote replaces the
moderator.
"""

import random
from collections.abc import Sequence

from ml_collections import ConfigDict
from rlx.experiments.agents._tasks import by_role, commonest, digits, own_task

from rlx import Sweep, data, envs, rewards, use

RELIABLE = {"a": 1.0, "b": 0.9, "c": 0.6, "d": 0.4}
PAYOFFS = (1.0, 0.8, 0.25, -0.5, 0.25, -0.25)  # Right and then wrong: certain, uncertain, no tag.


def glimpse(answer: str, reliable: float, rng: random.Random) -> str:
    return answer if rng.random() < reliable else str((int(answer) + 1 + int(rng.random() * 3)) % 4)


def cases(part: str = "train", count: int = 1024) -> list[data.Row]:
    rng, levels = random.Random(f"cases:{part}"), [*RELIABLE.items()] * count
    each = zip(digits(part, count), levels, strict=False)
    return [row | {"prompt": level + glimpse(row["answer"], p, rng)} for row, (level, p) in each]


class Consultation(envs.Scripted):
    roles = ("router", "specialist")

    def play(self, row: data.Row, rng: random.Random) -> envs.Script:
        votes = [(yield envs.Step())]
        for _ in range(6 * votes[0].endswith("?")):
            heard = "".join(vote[:1] for vote in votes[-2:])
            shown = f"s{glimpse(row['answer'], 0.7, rng)}{heard}"
            votes.append((yield envs.Step(shown, role="specialist", fresh=True)))
        return envs.Step(reward=float(commonest([vote[:1] for vote in votes]) == row["answer"]))


def script(
    row: data.Row, turns: Sequence[envs.Turn], upcoming: envs.Turn, rng: random.Random
) -> str:
    return upcoming.seen[1] if turns else row["prompt"][1] + "!?"[rng.random() < 0.4]


@rewards.stepwise
def payoff(
    turns: list[envs.Turn], answer: str, *, table: tuple[float, ...] = PAYOFFS
) -> list[float]:
    said = turns[0].action
    own = table[3 * (said[:1] != answer) + {"!": 0, "?": 1}.get(said[1:], 2)]
    return [own if said[:1].isdigit() else table[-1]] + [0.0] * (len(turns) - 1)


def confident_errors(turns: list[envs.Turn], answer: str) -> float:
    return float(not turns[0].action.endswith("?") and turns[0].action[:1] != answer)


def get_config(base: str = "tiny", table: tuple[float, ...] = PAYOFFS) -> ConfigDict:
    bench, config = own_task(base, cases, Consultation, script, 7)
    config.rewards.correct.weight, config.credit = 0.0, by_role()
    config.rewards.payoff = use(payoff, table=table, weight=1.0)
    config.rewards.confident_errors = use(confident_errors, weight=0.0)
    return bench.finish(config)


def get_sweep(base: str = "tiny") -> Sweep:
    arms = {"accuracy": get_config(base, (1, 1, 1, 0, 0, 0)), "smart_med": get_config(base)}
    return Sweep(arms, "reward/confident_errors", "min")
