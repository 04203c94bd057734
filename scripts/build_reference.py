"""Write the API reference, from the docstrings, to the folder that the argument names."""

import sys
from importlib import import_module
from pathlib import Path

import pdoc

# The public interface is the `__all__` of each. tests/test_docstrings.py checks the same list.
PUBLIC_MODULES = [
    "posterior_icl",
    "posterior_icl.adapters",
    "posterior_icl.bench",
    "posterior_icl.bench.baselines",
    "posterior_icl.feeds",
    "posterior_icl.inference",
    "posterior_icl.priors",
    "posterior_icl.priors.divergence",
    "posterior_icl.transformer",
    "posterior_icl.transformer.constructions",
]


def build(folder: Path) -> None:
    for module in map(import_module, PUBLIC_MODULES):
        # pdoc reads a module's dictionary, which lacks the names that load on first use.
        vars(module).update({name: getattr(module, name) for name in module.__all__})
    pdoc.render.configure(docformat="google")
    pdoc.pdoc(*PUBLIC_MODULES, output_directory=folder)


if __name__ == "__main__":
    build(Path(sys.argv[1]))
    print(f"The reference is at {Path(sys.argv[1], 'index.html').resolve()}")
