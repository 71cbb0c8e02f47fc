"""Prune, then rank: a cheap verifier removes programs before a reward model chooses among them.

Only the first test runs. A program that times out is kept, equal ones are checked once, and if all
fail, all are ranked (our rule). The baseline ranks the same samples by the reward model alone,
which learns from the policy's passing and failing programs and is the same for all seeds.
`full_suite` reports what running every test would reach. The metrics `scored/...` count the
programs that each verifier saw, in place of the paper's programs per second.

Stand-ins: the tiny decoder writes 8 one-line functions where the paper has 128 programs, and an
interpreter runs them. The paper's syntax check and linter are left out; any reward can be `prune`.

    rlx sweep prune_then_rank:mbpp:data/mbpp/mbpp.jsonl --workdir runs/prune_then_rank
"""

from typing import Any

from ml_collections import ConfigDict
from rlx.configs._toys import is_tiny
from rlx.experiments._learned import labelled_samples, scorer_for
from rlx.experiments._process import by_search, searching

from rlx import InputError, Sweep, recipes, rewards, use, weighted
from rlx.data import structured
from rlx.evals import search
from rlx.rewards import learned
from rlx.testbed import expressions


def _check_count(count: int) -> None:
    if count < 1:
        raise InputError(f"`count` must be at least 1 test, not {count}.")


@rewards.checked_by(_check_count)
def first_cases(completion: str, cases: list[list[int]], *, count: int = 1) -> float:
    return min(expressions.passed(completion, cases[:count]))


@rewards.checked_by(_check_count)
def first_tests(
    completion: str, tests: Any, setup: str | None = None, *, count: int = 1, seconds: float = 3.0
) -> float:
    tests = structured(tests)
    first = tests[:count] if isinstance(tests, list) else tests
    return rewards.python_tests(completion, first, setup, seconds=seconds, timed_out=1.0)


def get_config(base: str = "tiny_code", prunes: bool = True) -> ConfigDict:
    tiny = is_tiny(recipes.load(base))
    n = 8 if tiny else 128
    config = searching(base, use(search.prune_then_rank if prunes else search.best_of_n, n=n))
    config.evaluation.temperature = 1.0
    config.evaluation.search.full_suite = use(search.oracle, n=n)
    samples = labelled_samples(config, weighted(correct=config.rewards.correct), prompts=256)
    config.stages.orm = scorer_for(config, samples, batch_size=3)
    config.stages.orm.loss.preference.ties = False
    config.rewards.scorer = use(learned.reward_model, model="stage:orm", weight=0.0)
    if prunes:
        config.rewards.prune = use(first_cases if tiny else first_tests, weight=0.0)
    return config


def get_sweep(base: str = "tiny_code") -> Sweep:
    return by_search(8, rank_only=get_config(base, False), prune_then_rank=get_config(base))
