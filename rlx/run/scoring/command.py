"""One result for each row, whichever kind of reward gives it."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol

from rlx.config import Weighted, parse
from rlx.data.rows import Row, locate
from rlx.errors import InputError
from rlx.rewards.protocol import is_judged
from rlx.run.rating.names import Reward, is_model, name_of, reward_config
from rlx.run.rating.rows import Source, open_rows, reshaping
from rlx.run.scoring.rules import ByRules


class Scoring(Protocol):
    rows_at_once: int

    def prepare(self, row: Row) -> Any:
        """What `results` needs of a row. Raises `InputError` if it could never be scored."""

    def results(self, prepared: Sequence[Any]) -> Iterator[dict[str, Any]]: ...


def score(
    reward: Reward,
    data: Source,
    *,
    options: Mapping[str, Any] | None = None,
    columns: Mapping[str, str] | None = None,
    template: str | None = None,
    timeout: float | None = None,
    workers: int | None = None,
) -> list[dict[str, Any]]:
    """Applies a reward to rows that have a `completion`, as `rlx score` does.

    Args:
        reward: A function, a shipped name, `file.py:function`, a config's name or file, a judge
            such as `pairwise:MODEL`, or a reward model.
        data: A file, or a list of rows. Each has a `completion` and the reward's columns.
        options: The reward's options: `strict`, or for a config, `correct.strict`.
        columns: Further names for columns, as new name -> the data's name.
        template: The prompt, with `{column}` fields.
        timeout: The seconds allowed for one call of a function; by default the config's, or 10.
        workers: The number of grading processes; by default one for each core. 0 grades here.

    Returns:
        A dict for each row, in order. Its `reward` is None, with a `reason`, if it has no score.
    """
    return list(results(reward, data, options, columns, template, timeout, workers))


def results(
    reward: Reward,
    data: Source,
    options: Mapping[str, Any] | None,
    columns: Mapping[str, str] | None,
    template: str | None,
    timeout: float | None,
    workers: int | None,
) -> Iterator[dict[str, Any]]:
    """`score`, with each result as soon as it is known."""
    rows, reshaped = open_rows(data), reshaping(columns, template, name_of(reward))
    with contextlib.ExitStack() as cleanup:
        scoring = _open(name_of(reward), options or {}, timeout, workers, cleanup)

        def prepare(index: int) -> Any:
            try:
                return scoring.prepare(reshaped(rows[index]))
            except InputError as error:
                return InputError(f"{locate(rows, index)}: {error}")

        # One bad row is reported in its place. If all are bad, it is the wrong file.
        indices = range(len(rows))
        if all(isinstance(prepare(index), InputError) for index in indices):
            raise prepare(0)
        for start in indices[:: scoring.rows_at_once]:
            batch = [prepare(index) for index in indices[start : start + scoring.rows_at_once]]
            found = scoring.results([row for row in batch if not isinstance(row, InputError)])
            for row in batch:
                is_bad = isinstance(row, InputError)
                yield {"reward": None, "reason": str(row)} if is_bad else next(found)


def _open(
    name: str,
    options: Mapping[str, Any],
    timeout: float | None,
    workers: int | None,
    cleanup: contextlib.ExitStack,
) -> Scoring:
    if not is_model(name):
        config = reward_config(name, options)
        channels = parse(dict[str, Weighted], config.rewards, "config.rewards")
        if not any(map(is_judged, channels.values())):
            return ByRules(config, channels, timeout, workers, cleanup)
    from rlx.run import runtime
    from rlx.run.rating.opening import judge_of_run, open_rater
    from rlx.run.scoring.models import ByJudges, ByModel

    runtime.prepare()
    if is_model(name) and not judge_of_run(name):
        return ByModel(name, options)
    grading = {"grading.timeout": timeout, "grading.workers": workers}
    overrides = {key: value for key, value in grading.items() if value is not None}
    return ByJudges(open_rater(name, cleanup, options, overrides))
