"""The examples of the README and the docs run as written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    "name",
    ["README.md", *(f"docs/{it}.md" for it in ("interface", "priors", "bench", "audit", "constructions"))],
)
def test_examples_run(name):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / name).read_text(), re.DOTALL)
    assert examples
    for example in examples:
        exec(example, {})


@pytest.mark.parametrize("name", ["score-my-model", "add-my-prior"])
def test_guides_run_from_top_to_bottom(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for language, code in re.findall(
        r"```(\w+)\n(.*?)```", (ROOT / f"docs/{name}.md").read_text(), re.DOTALL
    ):
        if language == "sh":
            subprocess.run(["sh", "-e", "-c", code], check=True)
        elif named := re.match(r"# (\w+\.py)\n", code):
            Path(named[1]).write_text(code)
        else:
            exec(code, {})
    assert list(tmp_path.glob("results/*/risks.csv"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\(([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
