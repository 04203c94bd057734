"""Compiled kernels are reused only for the same sources on the same kind of processor."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import posterior_icl

OUTER = """
from .compiling import kernel
from .inner import value

@kernel
def answer():
    return value()
"""
INNER = "from .compiling import inlined\n\n@inlined\ndef value():\n    return {}\n"
REPORT = """
from posterior_icl.kernels.outer import answer
print(answer(), "cached" if answer.stats.cache_hits else "compiled")
"""


def test_an_edit_of_an_inlined_file_runs_and_each_processor_has_its_own_files(tmp_path):
    kernels = tmp_path / "posterior_icl/kernels"
    skipped = shutil.ignore_patterns("__pycache__", "weights")
    shutil.copytree(Path(posterior_icl.__file__).parent, kernels.parent, ignore=skipped)
    (kernels / "outer.py").write_text(OUTER)

    def run(**environment):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), **environment}
        command = [sys.executable, "-B", "-c", REPORT]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).strip()

    (kernels / "inner.py").write_text(INNER.format(1))
    assert [run(), run()] == ["1 compiled", "1 cached"]
    (kernels / "inner.py").write_text(INNER.format(2))
    assert [run(), run(NUMBA_CPU_NAME="generic"), run()] == ["2 compiled", "2 compiled", "2 cached"]
    assert len(list(tmp_path.rglob("outer.answer*.nbi"))) == 3
