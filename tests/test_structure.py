"""Imports point one way, and one call stays within a few files."""

import ast
import graphlib
import sys
import threading
from pathlib import Path

import pytest
from support import prompts

import posterior_icl
from posterior_icl import Mixture, MultiIndex, PosteriorMean

PACKAGE = Path(posterior_icl.__file__).parent
FILES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imports(module):
    """Yield the modules of the package that this one names: at its top, in functions or only for types."""
    folder = module if FILES[module].name == "__init__.py" else module.rpartition(".")[0]
    for node in ast.walk(ast.parse(FILES[module].read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in FILES)
        elif isinstance(node, ast.ImportFrom):
            parents = [folder.rsplit(".", node.level - 1)[0]] if node.level else []
            source = ".".join([*parents, *filter(None, [node.module])])
            named = (f"{source}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES else source for name in named if source in FILES)


def test_no_imports_form_a_circle():
    graph = {module: set(imports(module)) for module in FILES}
    assert "posterior_icl.oracle.refinement" in graph["posterior_icl.oracle.posterior_mean"]
    graphlib.TopologicalSorter(graph).prepare()


def test_no_imports_between_folders_form_a_circle():
    graph = {}
    for module in FILES.keys() - {"posterior_icl"}:
        floor = module.split(".")[1]
        graph.setdefault(floor, set()).update({name.split(".")[1] for name in imports(module)} - {floor})
    graphlib.TopologicalSorter(graph).prepare()


@pytest.mark.parametrize("folder", ["oracle", "inference"])
def test_the_core_names_no_family(folder):
    families = {"Barron", "Besov", "GaussianProcess", "LatentPrior", "Linear", "MultiIndex", "SparseLinear"}
    families |= {"TaskPool", "WaveletPrior", "GaussianNoise"}
    for module, path in FILES.items():
        if module.startswith(f"posterior_icl.{folder}"):
            nodes = ast.walk(ast.parse(path.read_text()))
            assert not families & {node.name for node in nodes if isinstance(node, ast.alias)}
            assert not [name for name in imports(module) if "wavelet" in name or "multi_index" in name]


def test_a_warm_multi_index_call_runs_the_code_of_few_files():
    prior = Mixture([MultiIndex(alpha, noise=0.01, basis="line") for alpha in (2, 2.5, 3, 4)])
    oracle, prompt, files = PosteriorMean(prior), prompts(prior.sample(8, 30, 8)), set()
    oracle(*prompt)

    def note(frame, event, argument):
        files.add(frame.f_code.co_filename)

    for set_profile in (threading.setprofile, sys.setprofile):
        set_profile(note)
    try:
        oracle(*prompt)
    finally:
        for set_profile in (sys.setprofile, threading.setprofile):
            set_profile(None)
    assert 10 < len(files & set(map(str, FILES.values()))) <= 19
