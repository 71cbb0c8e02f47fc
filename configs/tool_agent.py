"""GRPO on BFCL's tool calls, where a faulty call gets an error and another try: `tool_agent:DIR`.

    rlx train tool_agent:data/bfcl --workdir runs/tool_agent

DIR is as for `bfcl`. Each row's functions are shown in the model's own format. They have no code,
so a call is only checked against its schema. The last turn is paid for its overlap with the right
calls.
"""

from typing import Any

from ml_collections import ConfigDict

from rlx import data, envs, recipes, rewards, use, weighted
from rlx.rewards import calls_in, turns

TRIES = 3
MALFORMED = "Error: the call cannot be read. Write one JSON object with a name and arguments."


class Declared(envs.Environment):
    def schemas(self, row: data.Row) -> list[dict[str, Any]]:
        return [{"type": "function", "function": each} for each in data.structured(row["function"])]

    def reset(self, row: data.Row, seed: int) -> None:
        self.tries = 0
        self.known = {each["name"]: each["parameters"] for each in data.structured(row["function"])}

    def step(self, action: str) -> envs.Step:
        calls, self.tries = calls_in(action), self.tries + 1
        faults = [fault for call in calls if (fault := self.fault(*call))]
        return envs.Step(
            faults[:4],
            terminated=not faults or self.tries == TRIES,
            calls=len(calls),
            failed_calls=len(faults),
        )

    def fault(self, name: str, arguments: dict[str, Any]) -> str | None:
        if name not in self.known:
            return f"Error: the tools are {', '.join(self.known)}." if name else MALFORMED
        own = self.known[name]
        if missing := [key for key in own.get("required", ()) if key not in arguments]:
            return f"Error: {name} needs {', '.join(missing)}."
        if arguments.keys() - own.get("properties", {}).keys():
            return f"Error: {name} takes only {', '.join(own.get('properties', {}))}."
        return None


def get_config(folder: str) -> ConfigDict:
    config = recipes.load(f"bfcl:{folder}")
    config.data.template = config.evaluation.data.template = "{question.0.0.content}"
    config.episodes.environment = use(Declared)
    config.episodes.max_turns, config.episodes.turn_tokens = TRIES, 96
    config.sampling.max_tokens = 320
    config.rewards = weighted(
        correct=use(rewards.tool_calls, weight=0.0),
        overlap=rewards.tool_call_overlap,
        calls=use(turns.calls, weight=0.0),
    )
    return config
