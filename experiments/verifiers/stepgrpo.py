"""StepGRPO: rewards for key steps and for a valid order of steps and answer (arXiv:2503.12937).

The reward is correct + 0.1 x the share of key steps that appear + validity, as one number for each
sample. A wrong answer keeps its share, which ranks a group that is all wrong. The arm `keys_only`
leaves validity out.

Text stands in for images. The key steps are the running sums, or the calculations noted in GSM8K's
solutions. Neither base asks for the paper's headings, so a valid reply is steps and then an answer;
`rewards.numbered_steps` checks the paper's layout. Group size and temperature are the base's.

    rlx sweep stepgrpo:gsm8k:data/gsm8k --workdir runs/stepgrpo
"""

import itertools
import re

from ml_collections import ConfigDict

from rlx import Sweep, recipes, rewards, use

_NOTE = re.compile(r"<<([^<>=]*[\d)] ?[-+*/][^<>=]*)=([^<>=]+)>>")
_SIGNS = [("*", "/"), ("x", "/"), ("\u00d7", "/"), ("\u00d7", "÷"), (r"\times", r"\div")]


def noted_calculations(solution: str) -> list[list[str]]:
    """Key steps from notes such as GSM8K's `<<48/2=24>>`, with the usual ways to write signs."""

    def spell(note: str) -> list[str]:
        spellings = (note.replace("*", times).replace("/", over) for times, over in _SIGNS)
        return list(dict.fromkeys(spellings))

    return [spell(note) for note in dict.fromkeys(map("=".join, _NOTE.findall(solution)))]


def keys_found(completion: str, answer: str, digits: str | None = None, *, mark: str) -> float:
    """The share of key steps before the answer. A row with `digits` has no worked solution."""
    sums = itertools.accumulate(map(int, digits or ""))
    keys = [[f"{total % 10};"] for total in sums] or noted_calculations(str(answer))
    return rewards.key_steps(completion, keys, before=mark, shared=False)


def get_config(base: str = "tiny") -> ConfigDict:
    config = recipes.load(base)
    mark = config.reply.answer_mark
    config.rewards.key_steps = use(keys_found, mark=mark, weight=0.1)
    config.rewards.validity = use(rewards.steps_then_answer, mark=mark, weight=1.0)
    return config


def get_sweep(base: str = "tiny") -> Sweep:
    keys_only = get_config(base)
    keys_only.rewards.validity.weight = 0.0
    return Sweep({"grpo": recipes.load(base), "stepgrpo": get_config(base), "keys_only": keys_only})
