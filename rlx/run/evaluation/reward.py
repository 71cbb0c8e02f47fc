"""`rlx eval` for a reward: benchmarks, calibration, shift, and the distance from another."""

import contextlib
import dataclasses
import logging
import math
import os
import random
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from rlx import recipes
from rlx.checkpoints import Step
from rlx.data.columns import as_text, lookup
from rlx.data.corruption import corrupt_last
from rlx.data.rows import Record, Row
from rlx.errors import InputError, RunError, suggest
from rlx.evals import benchmarks, calibration, signals
from rlx.evals.benchmarks import Item, rules
from rlx.jobs.scorers.settings import is_scorer
from rlx.judges.matches import with_consistency
from rlx.models.sources import at_step, open_model
from rlx.run import runtime
from rlx.run.evaluation import probes
from rlx.run.evaluation.results import Results
from rlx.run.rating.judge_names import KINDS
from rlx.run.rating.names import Reward, name_of, named_function
from rlx.run.rating.opening import judge_of_run, open_rater
from rlx.run.rating.rater import Rater
from rlx.run.rating.rows import Source, blaming, read_records

logger = logging.getLogger("rlx")


def is_reward(name: str, file: str | None, columns: Mapping[str, str]) -> bool:
    """A DPO run or a trained judge is a policy too, unless the `file` has labelled replies."""
    if not os.path.isdir(name):
        start = name.partition(":")[0]
        known = {*KINDS, *recipes.shipped("configs")}
        if start.endswith(".py") or start in known or named_function(name):
            return True
    if not is_scorer(name) and not judge_of_run(name):
        return False
    if open_model(name, weights=False).is_reward_model:
        return True
    return bool(file and benchmarks.recognize(read_records(file, 1, columns, reward=name)[0][1]))


def evaluate_reward(
    reward: Reward,
    data: Source,
    *,
    options: Mapping[str, Any] | None = None,
    columns: Mapping[str, str] | None = None,
    template: str | None = None,
    limit: int | None = None,
    step: Step = "latest",
    benchmark: str | None = None,
    by: str | None = None,
    threshold: float | Literal["tune"] | None = None,
    shift: Sequence[float] = (),
    probe: Sequence[str] = (),
    against: Reward | None = None,
    out: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Benchmarks a reward on labelled replies, as `rlx eval` does, and returns the figures.

    Args:
        reward: As for `rlx.score`, or the folder of a run that has rewards.
        data: A file, a benchmark's folder, or a list of rows.
        options: The reward's options.
        columns: Further names for columns, as new name -> the data's name.
        template: The prompt, with `{column}` fields.
        limit: Uses so many rows.
        step: Which checkpoint of a run: a number, "best" or "latest".
        benchmark: Whose rules apply; by default the one whose columns the data has.
        by: A column that names the subsets of your own pairs or solutions.
        threshold: Under which a step is called wrong: 0.5 by default. "tune" tunes it on GSM8K.
        shift: Shares of the words to damage.
        probe: Columns to predict from a reward model's states, in place of a benchmark.
        against: Another reward, to compare with this one.
        out: A folder for the scores and the figures. Without one, nothing is written.
        overrides: Values for dotted config keys, as in `{"grading.workers": 0}`.
    """
    runtime.prepare()
    reward = at_step(name_of(reward), step)
    records, results = read_records(data, limit, columns, template, reward), Results(out)
    probes_states = bool(probe) or (not benchmark and probes.is_mrmbench(records[0][1]))
    name = "probes" if probes_states else _benchmark(benchmark, records[0])
    in_steps = name == "processbench"
    for flag, is_misplaced in {
        "--benchmark": benchmark and probes_states,
        "--by": by and name not in ("pairs", "processbench"),
        "--threshold": threshold is not None and not in_steps,
        "--shift": shift and (in_steps or probes_states),
        "--against": against and (in_steps or probes_states),
    }.items():
        if is_misplaced:
            raise InputError(f"{flag} does not go with {name}.")
    if not all(0 < rate <= 1 for rate in shift):
        raise InputError(f"--shift takes shares above 0 and up to 1, not {list(shift)}.")
    if isinstance(threshold, float) and not math.isfinite(threshold):
        raise InputError(f"--threshold should be a number or `tune`, not {threshold}.")

    with contextlib.ExitStack() as cleanup:
        rater = open_rater(reward, cleanup, options, overrides)
        if probes_states:
            summary = probes.run(rater, records, probe)
        else:
            other = open_rater(name_of(against), cleanup, {}, overrides) if against else None
            items = _read(name, records, by, [rater, other] if other else [rater])
            logger.info("Scoring %d rows by the rules of %s.", len(items), name)
            scores = _score(rater, items, in_steps)
            lines = (
                {"row": item.place, "subset": item.subset, "scores": own, "pairs": item.pairs}
                for item, own in zip(items, scores, strict=True)
            )
            file = results.write_lines("scores.jsonl", lines)
            more = {"threshold": _threshold(threshold, items, scores)} if in_steps else {}
            summary = _unscored(scores, rater.errors) | more
            summary |= benchmarks.summarize(name, items, scores, **more)
            summary |= with_consistency(rater.spent)
            if shift:
                summary["shift"] = _under_shift(rater, items, scores, shift)
            if other:
                summary["against"] = _compare(scores, _score(other, items))
            if file:
                summary["scores_file"] = file
    summary = {"reward": reward, "benchmark": name, "rows": len(records), **summary}
    results.write_json("summary.json", summary)
    return summary


def _benchmark(asked: str | None, first: Record) -> str:
    if not (name := asked or benchmarks.recognize(first[1])):
        raise InputError(
            f"{first[0]}: a reward is evaluated on labelled replies, such as `chosen` and "
            f"`rejected`, but the columns are {', '.join(first[1])}. See --column, or `rlx audit`."
        )
    if name not in benchmarks.SHIPPED:
        raise InputError(f"There is no benchmark {name!r}. {suggest(name, benchmarks.SHIPPED)}")
    return name


def _read(name: str, records: Sequence[Record], by: str | None, raters: list[Rater]) -> list[Item]:
    """One bad row stops it, since a score without that row would be another benchmark's."""
    items = []
    for place, row in records:
        with blaming(place):
            item = benchmarks.SHIPPED[name].read(row, place)
            if by:
                item = dataclasses.replace(item, subset=as_text(lookup(row, by)).strip() or "none")
            for rater in raters:
                rater.check(_shown(item), item.texts)
        items.append(item)
    if name != "processbench" and not any(item.pairs for item in items):
        raise InputError("No row says that one reply is better than another.")
    return items


def _shown(item: Item) -> Row:
    """A reward's `steps` are the completion's, and a column of that name would be refused."""
    return {name: value for name, value in item.row.items() if name != "steps"}


def _score(rater: Rater, items: Sequence[Item], in_steps: bool = False) -> list[np.ndarray]:
    rows, texts = [*map(_shown, items)], [item.texts for item in items]
    if in_steps:
        return rater.steps(rows, texts)
    return [own[: len(t)] for own, t in zip(rater(rows, texts).total, texts, strict=True)]


def _unscored(scores: rules.Scores, errors: Sequence[str]) -> dict[str, Any]:
    count = sum(np.isnan(own).any() for own in scores)
    cause = f" ({errors[0]})" if errors else ""
    if count > len(scores) / 2:
        raise RunError(
            f"No figures can be given: {count} of {len(scores)} rows lack a score{cause}."
        )
    if count:
        logger.warning(f"{count} of {len(scores)} rows lack a score{cause}. They still count.")
    return {"unscored": int(count)}


def _threshold(given: float | str | None, items: Sequence[Item], scores: rules.Scores) -> float:
    if given != "tune":
        return 0.5 if given is None else float(given)
    if not (own := [b for b, item in enumerate(items) if item.subset == "gsm8k"]):
        raise InputError("--threshold tune needs the subset gsm8k to tune on.")
    logger.warning("The threshold is tuned on gsm8k, so that subset's F1 is too high.")
    return rules.best_threshold([items[b] for b in own], [scores[b] for b in own])


def _under_shift(
    rater: Rater, items: Sequence[Item], scores: rules.Scores, rates: Sequence[float]
) -> dict[str, Any]:
    """On each row's first pair."""
    own = [(item, each) for item, each in zip(items, scores, strict=True) if item.pairs]
    clean = np.array([each[list(item.pairs[0])] for item, each in own])
    found = {"clean": calibration.under_shift(clean, clean)}
    for rate in rates:
        for part in ("prompt", "replies", "both"):
            rows, texts = [], []
            for index, (item, _) in enumerate(own):
                rng = random.Random(f"shift:{index}")
                prompt = corrupt_last(item.row["prompt"], rate * (part != "replies"), rng)
                rows.append(_shown(item) | {"prompt": prompt})
                pair = (item.texts[n] for n in item.pairs[0])
                texts.append([corrupt_last(text, rate * (part != "prompt"), rng) for text in pair])
            found[f"{part}@{rate:g}"] = calibration.under_shift(clean, rater(rows, texts).total)
    return found


def _compare(first: rules.Scores, second: rules.Scores) -> dict[str, float]:
    width = max(map(len, first))
    a, b = (
        np.array([np.pad(own, (0, width - len(own)), constant_values=np.nan) for own in scores])
        for scores in (first, second)
    )
    return {"starc": signals.starc(a, b), "pair_accuracy": signals.pair_accuracy(a, b)}
