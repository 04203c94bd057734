"""The API reference builds, and explains every public name."""

import re
import subprocess
import sys
from importlib import import_module

import build_reference


def test_the_reference_has_every_public_name_with_its_docstring(tmp_path):
    # In a process of its own, since pdoc changes the modules that it reads.
    command = [sys.executable, build_reference.__file__, tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0 and "Warning" not in result.stderr, result.stderr
    assert (tmp_path / "index.html").exists()
    for module in build_reference.PUBLIC_MODULES:
        page = (tmp_path / f"{module.replace('.', '/')}.html").read_text(encoding="utf-8")
        sections = re.findall(r'<section id="(\w+)">(.*?)</section>', page, re.DOTALL)
        explained = {name for name, html in sections if '<div class="docstring">' in html}
        assert set(import_module(module).__all__) - explained == set()
