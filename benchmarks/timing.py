"""What the benchmarks share."""

import re
import sys
import time
from pathlib import Path


def best_time(function, repeats=3):
    """The shortest of several runs after a warm-up, and the result."""
    result, times = function(), []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times), result


def peak_megabytes(function):
    """The process's peak resident memory during the call, on Linux."""
    Path("/proc/self/clear_refs").write_text("5")
    function()
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e3


def report(at_least=(), at_most=()):
    """Print (label, figure, target) rows as they come, and exit non-zero if one misses."""
    missed = False
    for rows, sign, word in ((at_least, 1, "at least"), (at_most, -1, "at most")):
        for label, figure, target in rows:
            met = sign * figure >= sign * target
            print(f"{label}: {figure:.4g} ({word} {target:g}, {'met' if met else 'MISSED'})", flush=True)
            missed |= not met
    sys.exit(missed)
