"""Judges that call tools, or inspect the environment that an episode has left."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from pydantic import PositiveFloat, PositiveInt

from rlx import hosts
from rlx.config import Component
from rlx.envs.tool_use import Tool, calls_to, described, run_calls, schema_of
from rlx.envs.waiting import describe, together
from rlx.errors import InputError
from rlx.judges import asking
from rlx.judges.cases import Answer, Case, Judging, Judgment, Judgments, Request
from rlx.judges.questions import form_of

__all__ = ["with_tools"]

LAST_CALL = "\n\nYou can make no more calls. Give your verdict."


def with_tools(
    judging: Judging,
    cases: Sequence[Case],
    judge: Component,
    tools: dict[str, Component] | None = None,
    probes: bool = False,
    max_calls: PositiveInt = 3,
    characters: PositiveInt = 2000,
    timeout: PositiveFloat = 10.0,
    parse: Component | None = None,
) -> Judgments:
    """A judge that may make `max_calls` calls of tools before the plain `judge`'s verdict.

    With `probes` it also has the tools of a fork of the episode's environment. A result is cut to
    `characters`, and escaped as judged text is. A judge that calls on is a failure. A judgment's
    text is the whole exchange.
    """
    form, own = form_of(judge), judge.options
    if own["direct"] or own["soft"] or own["script"]:
        raise InputError("A judge with tools is a model that writes: not direct, soft or a script.")
    runs = [case for case in cases for _ in range(own["samples"])]
    rows = [{**case.row, **case.texts} for case in runs]  # So a tool can read the `reply`.
    with hosts.failing_together():
        mine = _toolboxes(judging, runs, tools or {}, probes, timeout)
        schemas = {n: [schema_of(*pair) for pair in box.items()] for n, box in mine.items()}
    talks = [asking.conversation(own["shots"], form.question(case)) for case in runs]
    names = hosts.merge({n: list(box) for n, box in mine.items()})
    if not parse:
        talks = list(map(described, talks, hosts.merge(schemas).values()))
    starts, final = list(map(len, talks)), dict[int, Answer]()
    for turn in range(max_calls + 1):
        if not (live := [n for n in range(len(runs)) if n not in final]):
            break
        seeds = int(judging.rng.integers(2**31)), judging.seed
        limits = (own["temperature"], own["max_tokens"], (), False, False, *seeds)
        request = Request(own["samples"], *limits, own["key_variable"], own["extra"] or {}, bool)
        answers, calls = _answers(judging, own["model"], {n: talks[n] for n in live}, request), {}
        for n, answer in answers.items():
            talks[n].append({"role": "assistant", "content": answer.text})
            read = parse or functools.partial(calls_to, names[n])
            calls[n] = [] if answer.failure else read(answer.text)[:1]
            if not calls[n]:
                final[n] = answer
            elif turn == max_calls:
                final[n] = Answer(answer.text, failure="the judge ran out of calls")
        here = [n for n in live if n not in final and n in mine]
        with hosts.failing_together():
            work = [functools.partial(run_calls, mine[n], calls[n], rows[n], timeout) for n in here]
            results = dict(zip(here, map(_result, together(work, 2 * timeout)), strict=True))
        for n, text in hosts.merge({n: x[:characters] for n, x in results.items()}).items():
            warning = LAST_CALL * (turn + 1 == max_calls and not parse)
            talks[n].append({"role": "user", "content": form.as_text(text) + warning})
            judging.counts["judge/tool_calls"] += 1

    def judgment(n: int) -> Judgment:
        trace = "\n".join(message["content"] for message in talks[n][starts[n] :])
        found = asking.read(form, final[n], runs[n].size, soft=False)
        judging.counts.update({"judge/judgments": 1, "judge/failures": int(bool(found.failure))})
        return dataclasses.replace(found, text=trace, question=form.question(runs[n]))

    each = map(judgment, range(len(runs)))
    return [[next(each) for _ in range(own["samples"])] for _ in cases]


def _answers(
    judging: Judging, model: str, talks: dict[int, Any], request: Request
) -> dict[int, Answer]:
    """Equal talks are one question, and each takes its own sample of it."""
    distinct = {repr(talk): talk for talk in talks.values()}
    found = judging.backend(model)(list(distinct.values()), request, judging.counts)
    known = dict(zip(distinct, found, strict=True))
    return {n: known[repr(talk)][n % request.samples] for n, talk in talks.items()}


def _toolboxes(
    judging: Judging,
    runs: Sequence[Case],
    tools: dict[str, Component],
    probes: bool,
    seconds: float,
) -> dict[int, dict[str, Tool]]:
    """For the runs that fall to this host. An environment that fails offers no probes."""
    if not probes:
        return {n: dict(tools) for n in hosts.share(range(len(runs)))}
    if judging.environments is None or any(len(case.about) != 1 for case in runs):
        raise InputError("A judge with `probes` takes single episodes, as judged.pointwise gives.")
    found = {n: judging.environments.get(case.about[0]) for n, case in enumerate(runs)}
    mine = {n: functools.partial(_probes, own) for n, own in found.items() if own}
    offered = together([*mine.values()], seconds)
    for error in (each for each in offered if isinstance(each, Exception)):
        if isinstance(error, InputError):
            raise error
        judging.counts["judge/probe_failures"] += 1
    pairs = zip(mine, offered, strict=True)
    return {n: {**tools, **({} if isinstance(own, Exception) else own)} for n, own in pairs}


def _probes(environment: Any) -> Any:
    return environment.fork().probes()


def _result(found: list[tuple[str, bool]] | Exception) -> str:
    if isinstance(found, InputError):
        raise found
    return f"Error: {describe(found)}" if isinstance(found, Exception) else found[0][0]
