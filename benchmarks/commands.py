"""How soon the commands that need no device answer: the median and the slowest of 11 calls.

python benchmarks/commands.py
"""

import statistics
import subprocess
import sys
import time


def seconds(argument: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", "rlx", argument], check=True, capture_output=True)
    return time.perf_counter() - began


if __name__ == "__main__":
    for argument in ("--help", "list"):
        seconds(argument)  # Python writes its bytecode.
        times = [seconds(argument) for _ in range(11)]
        print(f"rlx {argument}: {statistics.median(times):.2f} s, at most {max(times):.2f} s")
