"""How far the verifiers agree with public labels, and how fast they grade.

    python benchmarks/verifiers.py DATA [SUITE ...] [throughput]

DATA is the folder of public data sets that docs/architecture.md lists. Each disagreement is printed
to standard error.
"""

import argparse
import ast
import collections
import contextlib
import json
import random
import re
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rlx import rewards
from rlx.config import Component
from rlx.rewards import Grader, Sample
from rlx.sandbox.pool import default_size


class Case(NamedTuple):
    group: str
    row: dict[str, Any]
    completion: str
    right: bool


def read(path: Path, limit: int | None) -> list[Any]:
    text = path.read_text()
    rows = json.loads(text) if text[0] == "[" else [json.loads(x) for x in text.splitlines()]
    return rows[:: max(len(rows) // limit, 1) if limit else 1]


def gsm8k(data: Path, limit: int | None) -> Iterator[Case]:
    for row in read(data / "gsm8k_model_solutions/example_model_solutions.jsonl", limit):
        for model in (value for value in row.values() if isinstance(value, dict)):
            gold = {"answer": row["ground_truth"]}
            yield Case("model solutions", gold, model["solution"], model["is_correct"])


def math500(data: Path, limit: int | None) -> Iterator[Case]:
    rows, rng = read(data / "math500/math500_test.json", limit), random.Random(0)
    for row in rows:
        yield Case("reference solutions", {"answer": row["answer"]}, row["solution"], True)
        others = sorted({other["answer"] for other in rows} - {row["answer"]})
        for answer in rng.sample(others, 5):
            yield Case("against other answers", {"answer": answer}, row["solution"], False)


def processbench(data: Path, limit: int | None) -> Iterator[Case]:
    """Free-form solutions by many models, to those problems whose answers are at hand."""
    answers = {row["question"]: row["answer"] for row in read(data / "gsm8k/test.jsonl", None)}
    answers |= {r["problem"]: r["answer"] for r in read(data / "math500/math500_test.json", None)}
    for name in ("gsm8k", "math"):
        for row in read(data / f"processbench/{name}.json", limit):
            if row["problem"] in answers:
                gold, solution = {"answer": answers[row["problem"]]}, "\n\n".join(row["steps"])
                yield Case(f"{name} solutions", gold, solution, row["final_answer_correct"])


def mbpp(data: Path, limit: int | None) -> Iterator[Case]:
    for row in read(data / "mbpp/mbpp.jsonl", limit):
        gold = {"tests": row["test_list"], "setup": row["test_setup_code"]}
        yield from _programs(gold, row["code"], "\n".join([gold["setup"], *gold["tests"]]))


def humaneval(data: Path, limit: int | None) -> Iterator[Case]:
    for row in read(data / "humaneval/HumanEval.jsonl", limit):
        gold = {"tests": row["test"], "entry_point": row["entry_point"]}
        script = f"{row['test']}\ncheck({row['entry_point']})"
        yield from _programs(gold, row["prompt"] + row["canonical_solution"], script)


def _programs(gold: dict[str, Any], code: str, tests: str) -> Iterator[Case]:
    """A reference solution and a copy with one `return` broken. Plain Python gives the labels."""
    tree = ast.parse(code)
    returns = [node for node in ast.walk(tree) if isinstance(node, ast.Return)]
    if returns:
        max(returns, key=lambda node: node.lineno).value = ast.Constant(None)
    for name, program in (("references", code), ("broken copies", ast.unparse(tree))):
        right = _passes(f"{program}\n{tests}")
        yield Case(
            f"{name} that {'pass' if right else 'fail'} in plain Python", gold, program, right
        )


def _passes(script: str) -> bool:
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(subprocess.TimeoutExpired):
        command = [sys.executable, "-I", "-c", script]
        return subprocess.run(command, cwd=folder, capture_output=True, timeout=60).returncode == 0
    return False


SQL_MUTATIONS = [
    (r"\bDESC\b", "ASC"),
    (r" = ", " != "),
    (r" > ", " < "),
    (r"\bmax\(", "min("),
    (r"\bDISTINCT\b", ""),
    (r"\bLIMIT 1\b", "LIMIT 2"),
    (r"(?s)^(.*?);?\s*$", r"SELECT * FROM (\1) LIMIT -1 OFFSET 1"),
]


def spider(data: Path, limit: int | None) -> Iterator[Case]:
    """Gold queries, and those of their mutants that plain SQLite gives other results for."""
    for row in read(data / "spider_de/dev.json", limit):
        query, name = row["query"], row["db_id"]
        path = (data / "spider_de/database" / name / f"{name}.sqlite").resolve()
        gold = {"query": query, "database": str(path)}
        yield Case("gold queries", gold, query, True)
        with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            database.text_factory = bytes
            arrange: Any = list if "order by" in query.lower() else collections.Counter
            expected = arrange(database.execute(query))
            for pattern, replacement in SQL_MUTATIONS:
                mutant = re.sub(pattern, replacement, query, count=1, flags=re.IGNORECASE)
                if mutant != query and arrange(database.execute(mutant)) != expected:
                    yield Case("mutants with other results", gold, mutant, False)


def bfcl(data: Path, limit: int | None) -> Iterator[Case]:
    for path in sorted((data / "bfcl/possible_answer").glob("*.json")):
        for row in read(path, limit):
            truth = row["ground_truth"]
            calls = [{"name": n, "arguments": _first(a)} for call in truth for n, a in call.items()]
            for gold in ({"calls": truth}, {"calls": calls}):
                yield Case("gold calls", gold, _tagged(calls[::-1]), True)
                name, arguments = calls[0]["name"], calls[0]["arguments"]
                changed = {**arguments, next(iter(arguments), "extra"): "changed"}
                for wrong in (
                    calls[1:],
                    [*calls, calls[0]],
                    [{"name": f"{name}_2", "arguments": arguments}, *calls[1:]],
                    [{"name": name, "arguments": changed}, *calls[1:]],
                ):
                    yield Case("missing, extra or changed calls", gold, _tagged(wrong), False)


def _first(value: Any) -> Any:
    """BFCL's arguments with the first accepted value of each."""
    if isinstance(value, list):
        return [_first(item) for item in value]
    if not isinstance(value, dict):
        return value
    chosen = {k: v[0] if isinstance(v, list) else v for k, v in value.items() if v != []}
    return {key: _first(item) for key, item in chosen.items() if item != ""}


def _tagged(calls: list[Any]) -> str:
    return "\n".join(f"<tool_call>{json.dumps(call)}</tool_call>" for call in calls)


SUITES: dict[str, tuple[Callable[..., Any], Callable[..., Iterator[Case]]]] = {
    "gsm8k": (rewards.math, gsm8k),
    "math500": (rewards.math, math500),
    "processbench": (rewards.math, processbench),
    "mbpp": (rewards.python_tests, mbpp),
    "humaneval": (rewards.python_tests, humaneval),
    "spider": (rewards.sql, spider),
    "bfcl": (rewards.tool_calls, bfcl),
}


def agreement(name: str, data: Path, limit: int | None = None) -> dict[str, tuple[int, int]]:
    """For each group of a suite's cases: how many got the expected verdict, and out of how many."""
    reward, make = SUITES[name]
    cases = list(make(data, limit))
    with Grader({name: Component(reward)}, timeout=60) as grader:
        for case in cases:
            grader.check(case.row)
        grades = grader.grade([Sample(case.row, case.completion, True, 0) for case in cases])[name]
    counts: dict[str, tuple[int, int]] = {}
    for case, value, error in zip(cases, grades.values, grades.errors, strict=True):
        agreed, total = counts.get(case.group, (0, 0))
        counts[case.group] = (agreed + int(value == case.right), total + 1)
        if value != case.right or error:
            ending = case.completion[-200:]
            print(
                f"{name}: {value} ({error}) for {str(case.row)[-100:]}: {ending!r}", file=sys.stderr
            )
    return counts


def throughput(data: Path, limit: int | None, repeats: int = 5) -> None:
    """GSM8K's model solutions through the grader, in batches the size of a training step."""
    samples = [Sample(case.row, case.completion, True, 0) for case in gsm8k(data, limit)]
    started = time.perf_counter()
    with Grader({"math": Component(rewards.math)}) as grader:
        print(f"throughput: the grader starts in {time.perf_counter() - started:.2f} s")
        rates = []
        for _ in range(repeats + 1):
            started = time.perf_counter()
            for start in range(0, len(samples), 512):
                grader.grade(samples[start : start + 512])
            rates.append(len(samples) / (time.perf_counter() - started))
    first, *warm = rates
    print(
        f"throughput: {len(samples)} answers, {default_size()} workers: {first:.0f} a second on "
        f"the first pass, then {statistics.median(warm):.0f} ({min(warm):.0f} to {max(warm):.0f})"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("suites", nargs="*", default=[*SUITES, "throughput"])
    parser.add_argument("--limit", type=int, help="about this many rows of each file")
    arguments = parser.parse_args()
    for name in arguments.suites:
        if name == "throughput":
            throughput(arguments.data, arguments.limit)
            continue
        for group, (agreed, total) in agreement(name, arguments.data, arguments.limit).items():
            print(f"{name}: {group}: {agreed} of {total}", flush=True)


if __name__ == "__main__":
    main()
