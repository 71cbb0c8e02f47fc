"""Requirements in temporal logic: `always x above 1 or  y below 2` is `G ( x>1 | y<2 )`.

Words are padded to one width, so that each lies at a fixed distance from its symbol.
"""

from collections.abc import Sequence

from ml_collections import ConfigDict
from pydantic import PositiveInt
from rlx.configs._toys import tiny_on
from rlx.experiments.verifiers._formulas import same_formula

from rlx import InputError, data, recipes, use, weighted
from rlx.config import Share
from rlx.testbed.slots import fillings, with_slips

_ATOM = ("xy", "><", "123")
_SLOTS = ("GF", *_ATOM, "&|", *_ATOM)
_SHORT = 1 + len(_ATOM)  # The slots of a formula with one atom.
_WORDS = {"G": "always", "F": "later ", ">": "above", "<": "below", "&": "and", "|": "or "}


def requests(
    part: data.Part = "train",
    count: PositiveInt = 1024,
    slips: Share = 0.08,
    omissions: Share = 0.2,
) -> list[data.Row]:
    """Every fourth formula has one atom, and the others two.

    A demonstration gets a share `slips` of its symbols wrong, and leaves out the second atom with
    the chance `omissions`.
    """
    rows, short = [], fillings(part, count, _SLOTS[:_SHORT])
    for index, long in enumerate(fillings(part, count, _SLOTS)):
        chosen, rng = long if index % 4 else next(short)
        written = with_slips(chosen, _SLOTS[: len(chosen)], slips, rng)
        rows.append(
            {
                "prompt": " ".join(_WORDS.get(symbol, symbol) for symbol in chosen).ljust(30),
                "completion": _formula(written[:_SHORT] if rng.random() < omissions else written),
                "answer": _formula(chosen),
            }
        )
    return rows


def _formula(symbols: Sequence[str]) -> str:
    form = "{} ( {}{}{} )" if len(symbols) == _SHORT else "{} ( {}{}{} {} {}{}{} )"
    return form.format(*symbols)


def _on_file(file: str) -> ConfigDict:
    config = recipes.load("gsm8k")
    config.stages.sft, config.model.name = recipes.load(f"sft:{file}"), "stage:sft"
    rows = {"path": file, "held_out": 0.1, "columns": {"completion": "answer"}}
    for job in (config.stages.sft, config):
        job.data = use(data.load, **rows)
        job.evaluation.data = use(data.load, **rows, part="held_out")
    return config


def recipe(base: str) -> ConfigDict:
    """SFT and then GRPO: on this task for `tiny`, and on your requirements for `sft:FILE`.

    A row of FILE has a `prompt` and its formula as `answer`. A tenth of the prompts is held out,
    and the settings of RL are those of `gsm8k`.
    """
    name, _, file = base.partition(":")
    if base != "tiny" and not (name == "sft" and file):
        raise InputError(f"The base should be `tiny` or `sft:FILE`, not {base}.")
    config = _on_file(file) if file else tiny_on(requests, prompt_tokens=32, reply_tokens=20)
    config.rewards = weighted(correct=same_formula)
    return config
