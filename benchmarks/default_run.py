"""Time `posterior-icl bench` as a new user meets it: with no compiled kernels or model, then with them.

Flags are passed on, as in `python benchmarks/default_run.py --preset paper`.
"""

import os
import subprocess
import sys
import tempfile
import time

from timing import report

DEFAULT = "--alpha 2 4 --check"
# For the first run on two cores, in seconds and megabytes.
TARGETS = {DEFAULT: (90, 2000), "--alpha 1.5 3 --check": (480,), "--dim 2 --check": (3600,)}


def measure(label: str, arguments: list[str], cache: str) -> tuple[float, float]:
    """Run a command with this cache of kernels and transformers. Return its seconds and peak megabytes."""
    command = [sys.executable, "-m", "posterior_icl", *arguments]
    start = time.perf_counter()
    caches = {"NUMBA_CACHE_DIR": cache, "POSTERIOR_ICL_CACHE": cache}
    process = subprocess.Popen(command, env=os.environ | caches, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"{' '.join(command)} failed")
    megabytes = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print(f"{label:24}{seconds:8.2f}{usage.ru_utime + usage.ru_stime:8.2f}{megabytes:9.0f}", flush=True)
    return seconds, megabytes


def main() -> None:
    flags = sys.argv[1:] or DEFAULT.split()
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}, bench {' '.join(flags)}")
    print(f"{'':24}{'wall s':>8}{'CPU s':>8}{'peak MB':>9}")
    with tempfile.TemporaryDirectory() as folder:
        cache = f"{folder}/kernels"
        measure("--help", ["bench", "--help"], cache)
        first = measure("first run", ["bench", *flags, "--out", f"{folder}/first"], cache)
        measure("second run", ["bench", *flags, "--out", f"{folder}/second"], cache)
    targets = TARGETS.get(" ".join(flags), ())
    report(at_most=zip(("first run, s", "first run, MB"), first, targets, strict=False))


if __name__ == "__main__":
    main()
