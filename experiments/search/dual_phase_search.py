"""Dual-phase search: a step is a plan and then its execution, each with its own reward model.

Both models learn whether any of 5 continuations of a prefix ends correctly, and all seeds share
them. In each phase the 2 best of up to 8 candidates go on. Drawing stops once 2 are over 0.9, and
adds up to 4 while all are under 0.3. `fixed_budget` always draws 8, and so spends the tokens of the
baseline: beam search over whole steps, by the model of executions. Its trials also report a
`majority` of 8.

All this is our reading of the abstract, and so are the constants. On the testbed a plan names the
next term of a sum. A real model is asked for lines of the form `plan: execution`.

    rlx sweep dual_phase_search:gsm8k:data/gsm8k --workdir runs/dual_phase_search
"""

import re
from collections.abc import Iterable, Iterator
from typing import Literal

from ml_collections import ConfigDict
from rlx.configs._toys import is_tiny
from rlx.configs.process_rl import add_labels, add_prm
from rlx.experiments._process import by_search, searching
from rlx.experiments._scorers import run_for
from rlx.experiments.search import _plans

from rlx import Sweep, data, recipes, use
from rlx.evals import search
from rlx.rewards import process

Phase = Literal["plan", "execution"]
PLAN_END = ":"
FORMAT = "Write each step on one line: what to work out, a colon, and then the calculation."


def instructed(row: data.Row) -> data.Row:
    *earlier, last = data.as_messages(row["prompt"])
    return {"prompt": [*earlier, last | {"content": f"{last['content']}\n{FORMAT}"}]}  # type: ignore[operator]


def in_phase(rows: Iterable[data.Row], phase: Phase, step_end: str) -> Iterator[data.Row]:
    """Keeps the label of each step's first piece, or of its last. A step in one piece is both."""
    for row in rows:
        closes = [step_end in piece for piece in row["steps"][:-1]]
        kept = [True, *closes] if phase == "plan" else [*closes, True]
        pairs = zip(row["labels"], kept, strict=True)
        yield row | {"labels": [label if is_own else None for label, is_own in pairs]}


def with_scorers(base: str, *phases: Phase) -> tuple[ConfigDict, str]:
    """With a reward for each phase, and replies cut after both. Also the text that ends a step."""
    config = searching(_plans.recipe(base), use(search.beam_search, by="execution", how="last"))
    step_end = ";" if is_tiny(config) else "\n"
    config.reply.step_end = f"[{PLAN_END}{re.escape(step_end)}]"
    for part in () if is_tiny(config) else (config, config.evaluation):
        part.data = recipes.piped(part.data, use(data.steps.update, by=instructed))
    rows = add_labels(config, prompts=128 if is_tiny(config) else 512)
    config.stages.label.continuations, config.stages.label.kind = 5, "hard"
    for phase in phases:
        own = recipes.piped(rows, use(in_phase, phase=phase, step_end=step_end))
        run_for(add_prm(config, own, phase), 300)
        config.rewards[phase] = use(process.process_reward, model=f"stage:{phase}", weight=0.0)
    return config, step_end


def single_phase(base: str) -> ConfigDict:
    config, step_end = with_scorers(base, "execution")
    config.reply.step_end = step_end
    config.evaluation.search.majority = use(search.majority)
    return config


def get_config(base: str = "tiny", adapts: bool = True) -> ConfigDict:
    config, step_end = with_scorers(base, "plan", "execution")
    config.evaluation.search.pick = use(
        search.plan_then_execute,
        plan="plan",
        execution="execution",
        plan_end=PLAN_END,
        execution_end=step_end,
        **({} if adapts else {"enough": None, "poor": None}),
    )
    return config


def get_sweep(base: str = "tiny") -> Sweep:
    methods = {"fixed_budget": get_config(base, False), "dual_phase": get_config(base)}
    return by_search(4, beam_search=single_phase(base), **methods)
