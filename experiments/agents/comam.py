"""CoMAM: a role shares in the team's reward as far as its own agrees (arXiv:2603.12631).

See `credit.share_by_ranking`. In `uniform` each role gets a third, and the baseline has only the
local rewards. The claim is that the team is more often right.

Copying stands in for memory. The first and last roles are paid for the digits that they keep. The
second is paid for a flourish, which has nothing to do with the result.
"""

from ml_collections import ConfigDict
from rlx.experiments.agents._pipeline import on_pipeline
from rlx.experiments.agents._tasks import by_role

from rlx import Sweep, credit, rewards, use
from rlx.envs import Turn


@rewards.stepwise
def local(turns: list[Turn], answer: str) -> list[float]:
    def of(turn: Turn) -> float:
        if turn.role == "summariser":
            return float(turn.action.endswith("!"))
        return sum(map(str.__eq__, turn.action, turn.seen[1:] or answer)) / 2

    return list(map(of, turns))


def get_config(base: str = "tiny", method: str = "comam") -> ConfigDict:
    bench, config = on_pipeline(base)
    config.rewards.local = use(local, weight=1.0)
    config.rewards.correct.weight = 1 / 3 if method == "uniform" else 0.0
    ranking = use(credit.share_by_ranking, local="local", team="correct")
    config.credit = by_role(ranking if method == "comam" else use(credit.combine_steps, on="every"))
    return bench.finish(config)


def get_sweep(base: str = "tiny") -> Sweep:
    return Sweep(
        {name: get_config(base, name) for name in ("independent", "uniform", "comam")}, seeds=6
    )
