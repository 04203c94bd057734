"""Every public name has a docstring that explains its arguments, and an example that runs as shown."""

import doctest
import inspect
import re
from importlib import import_module

import pytest
from build_reference import PUBLIC_MODULES
from pdoc.doc_ast import walk_tree


def public_names():
    """Return each public object once, as its module and name."""
    found = {}
    for module in map(import_module, PUBLIC_MODULES):
        for name in module.__all__:
            case = pytest.param(module, name, id=f"{module.__name__}.{name}")
            found.setdefault(id(getattr(module, name)), case)
    return list(found.values())


for_each_name = pytest.mark.parametrize(("module", "name"), public_names())


def docstring(module, name):
    value = getattr(module, name)
    if callable(value):
        return inspect.cleandoc(value.__doc__ or "")
    return walk_tree(module).var_docstrings.get(name, "")


def section(text, heading):
    return "".join(re.findall(rf"^{heading}:\n((?:    .*\n|\n)*)", text + "\n", re.MULTILINE))


def arguments(value):
    if not callable(value) or (inspect.isclass(value) and issubclass(value, BaseException)):
        return set()
    return {name for name in inspect.signature(value).parameters if not name.startswith("_")}


@for_each_name
def test_the_docstring_explains_every_argument_and_has_an_example(module, name):
    text = docstring(module, name)
    value = getattr(module, name)
    assert re.fullmatch(r"[A-Z].*\.", text.partition("\n")[0])
    entries = re.findall(
        r"^    (\*{0,2}\w+(?:, \w+)*):\s+\S", section(text, "(?:Args|Attributes)"), re.MULTILINE
    )
    assert arguments(value) - set(re.findall(r"\w+", " ".join(entries))) == set()
    assert any(example.want for example in doctest.DocTestParser().get_examples(section(text, "Examples?")))
    if inspect.isfunction(value) and inspect.signature(value).return_annotation not in (None, "None"):
        assert section(text, "Returns")


@for_each_name
def test_the_examples_run_as_shown(module, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("POSTERIOR_ICL_CACHE", str(tmp_path / "cache"))
    value = getattr(module, name)
    # With no globals, since a reader who pastes an example has only the names that it imports.
    if callable(value):
        tests = doctest.DocTestFinder().find(value, name, globs={})  # a class's methods too
    else:
        tests = [doctest.DocTestParser().get_doctest(docstring(module, name), {}, name, None, None)]
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE)
    report = []
    for test in tests:
        runner.run(test, out=report.append)
    assert runner.tries
    assert not runner.failures, "".join(report)
