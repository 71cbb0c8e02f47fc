"""Start-up time, peak memory and random-access speed of `rlx.data`, by format and size.

    python benchmarks/data.py [--rows 100000 1000000] [--formats jsonl json csv parquet]

Each case runs in a fresh process, on generated rows about as long as GSM8K's. The files were just
written, so they are in the page cache.
"""

import argparse
import csv
import itertools
import json
import multiprocessing
import random
import re
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from rlx.data import order

FORMATS = ("jsonl", "json", "csv", "parquet")
DRAWS = 20_000


def generate(count: int) -> Iterator[dict[str, str]]:
    rng = random.Random(0)
    words = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 7))) for _ in range(5000)]
    for n in range(count):
        question, working = (" ".join(rng.choices(words, k=length)) for length in (43, 50))
        yield {"question": f"{question}, {n}?", "answer": f"{working}\n#### {n}"}


def write(path: Path, count: int) -> None:
    rows = generate(count)
    if path.suffix == ".parquet":
        import pyarrow.parquet

        # One call, for the large row groups that Arrow and pandas write by default.
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(list(rows)), path)
        return
    with path.open("w", newline="") as file:
        if path.suffix == ".csv":
            writer = csv.DictWriter(file, ["question", "answer"])
            writer.writeheader()
            writer.writerows(rows)
        elif path.suffix == ".jsonl":
            file.writelines(json.dumps(row) + "\n" for row in rows)
        else:
            file.write("[" + ",\n".join(map(json.dumps, rows)) + "]")


def peak_mib() -> float:
    """Linux's high-water mark. `getrusage` would include the parent's, from before the exec."""
    status = Path("/proc/self/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


def measure(path: Path, count: int) -> str:
    """The last three cells of a line of the table."""
    start = time.perf_counter()
    from rlx import data

    rows = data.load(str(path), template=r"{question} Answer in \boxed{}.")
    stream = order.stream(rows, seed=0)
    stream[0]
    ready = time.perf_counter()
    for position in range(DRAWS):
        stream[position]
    rate = DRAWS / (time.perf_counter() - ready)
    assert len(rows) == count and rows[count - 1]["answer"].endswith(f"#### {count - 1}")
    return f"{ready - start:.1f} | {peak_mib():.0f} | {rate:,.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    parser.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    arguments = parser.parse_args()
    print("| Format | Rows | File (MiB) | Start-up (s) | Peak memory (MiB) | Shuffled rows/s |")
    print("|---|--:|--:|--:|--:|--:|")
    context = multiprocessing.get_context("spawn")
    for form, count in itertools.product(arguments.formats, arguments.rows):
        with (
            tempfile.TemporaryDirectory() as folder,
            ProcessPoolExecutor(1, context, max_tasks_per_child=1) as fresh,
        ):
            path = Path(folder, f"rows.{form}")
            fresh.submit(write, path, count).result()
            figures = fresh.submit(measure, path, count).result()
            size = path.stat().st_size / 2**20
            print(f"| {form} | {count:,} | {size:.0f} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
