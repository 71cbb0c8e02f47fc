"""E-GRM: a judge reasons only where its quick answers disagree.

It answers 5 times at once. If 4 agree, that stands. Otherwise it reasons 4 times, and a small
scorer picks the best chain. The baseline always reasons so. The claim is fewer written tokens; each
trial also gives its `accuracy`. The scorer learns by Huber and hinge losses which chains end
rightly, and GRPO pays the judge that score plus 1 for a right verdict.

Ours: the constants, that reward, and a cold start in both ways of answering on every pair. All
seeds share both models. A model on the mesh draws its 5 answers from one pass, which counts as one
token.
"""

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict
from rlx.experiments._judges import ONE_ORDER, Bench
from rlx.experiments._judging import pipe

from rlx import Sweep, data, losses, use, weighted
from rlx.judges import panels
from rlx.losses import mean_over
from rlx.rewards import judged, learned
from rlx.verdicts import Labels, Verdict, scoring


@scoring(labels="scores")
def huber(verdict: Verdict, labels: Labels) -> losses.Term:
    values = optax.huber_loss(jax.nn.sigmoid(verdict.rewards), labels.scores)
    return mean_over(values, labels.scored, labels)


@scoring(labels="scores")
def hinge(verdict: Verdict, labels: Labels, margin: float = 0.2) -> losses.Term:
    scores = jax.nn.sigmoid(verdict.rewards)
    return mean_over(
        jnp.maximum(margin - scores[..., None] + scores[:, None], 0), labels.decided, labels
    )


def get_config(base: str = "judge", gated: bool = True) -> ConfigDict:
    bench = Bench(base)
    slow = bench.judge("pairwise")
    quick = bench.judge(
        "pairwise", lead=bench.either("?", ""), direct=True, samples=5, temperature=1.0
    )
    model = bench.cold("pairwise")
    at_once = bench.questions(bench.rated("train", 2048), quick, ONE_ORDER)
    both = pipe(bench.stages["pairwise"].data, use(data.steps.extend, source=at_once))
    rl = bench.on_pairs(bench.sft("both", both, model, 200, shared=True))
    tried = bench.samples("tried", slow, rl.model.name, rl.data, shared=True)
    rater, job = bench.scorer("scorer", tried, rl.model.name, steps=200), bench.stages["scorer"]
    job.loss = weighted(use(huber, weight=0.7), use(hinge, weight=0.3))
    job.fixed_seed, job.batch_size, rl.evaluation.data = True, 2, None
    rl.rewards.scorer = use(learned.reward_model, model=rater, squash="sigmoid", weight=1.0)
    quick.model = bench.add("judge", rl, shared=True)
    chains = bench.judge("pairwise", quick.model, samples=4, temperature=1.0)
    judge = use(panels.filtered, judge=chains, meta=use(panels.scorer, model=rater), keep=1)
    if gated:
        judge = use(panels.escalating, first=quick, second=judge, doubt="dissent", threshold=0.2)
        judge = use(panels.vote, judge=judge)
    return bench.assess(
        bench.rated("held_out", 128), use(judged.win_rate, judge=judge, swap="none")
    )


def get_sweep(base: str = "judge") -> Sweep:
    arms = {"always": get_config(base, False), "gated": get_config(base)}
    return Sweep(arms, "judge/written_tokens", "min", seeds=5)
