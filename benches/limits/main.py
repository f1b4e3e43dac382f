"""Tries each limit of docs/reference/limits.md, and measures growth at ten times the usual size.

    python3 benches/limits/main.py target/release/quadrille [WORD]

It needs GNU time. With WORD, it runs only the rows whose names hold that.
"""

import sys
from pathlib import Path

from growth import JOBS
from past import LIMITS
from trial import run


def try_limits(binary: Path, word: str) -> bool:
    print("| Limit | Status | Seconds | MiB |\n|---|---|---|---|")
    passed = True
    for name, (trial, message) in LIMITS.items():
        if word in name:
            got = run(binary, trial)
            print(
                f"| {name} | {got.status} | {got.seconds:.2f} | {got.mebibytes:.0f} |"
            )
            if got.status not in (2, 3) or message not in got.output:
                print(f"FAILED: expected `{message}` in: {got.output[:500]}")
                passed = False
    return passed


def measure_growth(binary: Path, word: str) -> bool:
    print("| Job | Usual | Ten times | Time | Memory |\n|---|---|---|---|---|")
    passed = True
    for name, (size, trial_of) in JOBS.items():
        if word in name:
            small, large = (run(binary, trial_of(n)) for n in (size, 10 * size))
            costs = (
                f"{it.seconds:.2f} s, {it.mebibytes:.0f} MiB" for it in (small, large)
            )
            time, memory = (
                large.seconds / small.seconds,
                large.mebibytes / small.mebibytes,
            )
            print(
                f"| {name.format(size)} | {' | '.join(costs)} | {time:.1f} | {memory:.1f} |"
            )
            for got in (small, large):
                if got.status not in (0, 1):
                    print(f"FAILED: status {got.status}: {got.output[:500]}")
                    passed = False
    return passed


if __name__ == "__main__":
    binary, word = Path(sys.argv[1]).resolve(), "".join(sys.argv[2:])
    sys.exit(not all([try_limits(binary, word), measure_growth(binary, word)]))
