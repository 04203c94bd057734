"""What the benchmarks share."""

import sys
import time


def best_time(function, repeats=3):
    """The shortest of several runs after a warm-up, and the result."""
    result, times = function(), []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times), result


def report(rows):
    """Print (label, figure, least acceptable figure) rows, and exit non-zero if one falls short."""
    rows = list(rows)
    for label, figure, target in rows:
        print(f"{label}: {figure:.4g} (target {target:g}, {'met' if figure >= target else 'MISSED'})")
    sys.exit(any(figure < target for _, figure, target in rows))
