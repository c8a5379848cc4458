"""The signatures, type hints and docstrings of the public API."""

import functools
import inspect
import re
import typing
from pathlib import Path

import pytest

import flowkit as fk
from flowkit.options import PREDICTION_OPTIONS, RUN_OPTIONS

PACKAGE = Path(fk.__file__).parent


@functools.cache
def get_public_callables():
    """Return the public functions, classes and methods by their dotted names below `flowkit`."""
    public = {name: getattr(fk, name) for name in fk.__all__}
    for module in (fk.metrics, fk.plots, fk.piv, fk.samples):
        public |= {f"{module.__name__[8:]}.{name}": getattr(module, name) for name in module.__all__}
    for name in ("zero", "farneback", "dis", "with_uncertainty", "cross_correlate"):
        public[f"estimators.{name}"] = getattr(fk.estimators, name)
    methods = {
        "Scorer": ["update", "merge", "results", "compute", "reset"],
        "Page": ["show", "show_evidence", "heading", "title", "pictures", "definitions", "provenance"],
        "Overview": ["title", "links", "provenance"],
        "ScoredFiles": ["truth", "prediction", "sample"],
        "Table": ["add", "to_latex"],
    }
    for owner, names in methods.items():
        public |= {f"{owner}.{name}": getattr(public[owner], name) for name in names}
    return {name: value for name, value in public.items() if callable(value) and value is not fk.InputError}


@pytest.mark.parametrize("name", get_public_callables())
def test_each_parameter_is_explicit_typed_and_documented(name):
    function = get_public_callables()[name]
    has_initializer = inspect.isclass(function) and not issubclass(function, tuple)
    hints = typing.get_type_hints(function.__init__ if has_initializer else function)
    documented = re.findall(r"^\*?(\w+(?:, \w+)*)\n    \S", inspect.getdoc(function).partition("----------\n")[2], re.M)
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name != "self":
            assert parameter.kind != parameter.VAR_KEYWORD
            assert hints[parameter.name] is not typing.Any
            assert parameter.name in ", ".join(documented).split(", ")


def test_evaluate_accepts_every_option():
    assert set(inspect.signature(fk.evaluate).parameters) >= {*PREDICTION_OPTIONS, *RUN_OPTIONS}


def test_signatures_with_options_omit_annotations():
    assert str(inspect.signature(fk.evaluate)).startswith("(benchmark, root, predictions=(), *, split=None, ")
    assert str(inspect.signature(fk.Scorer)).startswith("(benchmark, ")


def test_api_page_matches_signatures():
    calls = re.findall(r"`fk\.([\w.]+)\(([^`]*)\)`", (PACKAGE.parent / "docs/api.md").read_text("utf-8"))
    assert len(calls) > 30
    for name, arguments in calls:
        documented = [argument.partition("=")[0] for argument in arguments.split(", ") if argument not in ("", "…")]
        actual = list(inspect.signature(get_public_callables()[name]).parameters)
        positional = [argument for argument in arguments.split(", ") if argument.isidentifier()]
        assert set(documented) <= set(actual) and positional == actual[: len(positional)], name


@pytest.mark.slow
def test_editor_completes_names_and_keywords():
    jedi = pytest.importorskip("jedi")

    def get_completions(code):
        script = jedi.Script(f"import flowkit as fk\n{code}", project=jedi.Project(PACKAGE.parent))
        return {completion.name for completion in script.complete()}

    assert {"evaluate", "scores", "plots"} <= get_completions("fk.") & set(dir(fk))
    assert "flow" in get_completions("fk.plots.")
    assert "uncertainty_kind=" in get_completions("fk.evaluate(unc")
    assert (PACKAGE / "py.typed").exists()


def test_docstrings_and_help_share_option_descriptions(cli):
    description = re.search(r"\ny_axis\n    (.+?\.)", inspect.getdoc(fk.evaluate))[1]
    assert "positive v" in description
    assert description in " ".join(cli("score", "--help").out.split())
    for function in (fk.evaluate, fk.submit):
        assert f"\ny_axis\n    {description}" in inspect.getdoc(function)
    assert inspect.getdoc(fk.evaluate).count("\nmetrics\n") == 1


def test_public_names_have_docstrings_and_appear_in_api_page():
    page = (PACKAGE.parent / "docs/api.md").read_text("utf-8")
    assert [name for name in fk.__all__ if not (getattr(fk, name).__doc__ and f"fk.{name}" in page)] == []
