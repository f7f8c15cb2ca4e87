"""The reference is whole. The examples themselves run with the other doctests."""

import dataclasses
import doctest
import inspect
import re
from importlib.metadata import version

import pytest
import yaml

import quietct
from tests.manual import ROOT

NAMES = [name for name in quietct.__all__ if not name.startswith("_")]
REFERENCE = (ROOT / "docs" / "api.rst").read_text("utf-8")


def section(thing, *titles):
    pattern = rf"^(?:{'|'.join(titles)}):\n((?:(?: .*)?\n)*)"
    return "".join(re.findall(pattern, f"{inspect.getdoc(thing)}\n", re.MULTILINE))


def entries(thing, *titles):
    heads = re.findall(r"^ {4}([\w*, ]+?)(?: \(.*\))?:", section(thing, *titles), re.MULTILINE)
    return {name.strip("* ") for head in heads for name in head.split(",")}


def lacks(thing):
    if inspect.isroutine(thing):
        signature = inspect.signature(thing)
        parameters, described = set(signature.parameters) - {"self"}, entries(thing, "Args")
        yield from (f"Args: {name}" for name in sorted(parameters - described))
        yield from (f"Args names no parameter: {name}" for name in sorted(described - parameters))
        if signature.return_annotation is not None and not section(thing, "Returns", "Yields"):
            yield "Returns:"
        if not section(thing, "Raises"):
            yield "Raises:"
    else:
        is_data = dataclasses.is_dataclass(thing)
        fields = (
            [f.name for f in dataclasses.fields(thing)]
            if is_data
            else getattr(thing, "_fields", ())
        )
        described = entries(thing, "Args", "Attributes")
        yield from (f"Attributes: {n}" for n in fields if n not in described and n[0] != "_")


@pytest.mark.parametrize("name", NAMES)
def test_a_public_name_is_documented_in_full(name):
    thing = getattr(quietct, name)
    assert not list(lacks(thing))
    assert doctest.DocTestParser().get_examples(inspect.getdoc(thing))
    assert re.search(rf"^   {name}$", REFERENCE, re.MULTILINE)
    for member in (getattr(thing, one) for one in vars(thing) if not one.startswith("_")):
        if inspect.isroutine(member):
            assert not list(lacks(member)), member


@pytest.mark.parametrize("name", [n for n in NAMES if inspect.isfunction(getattr(quietct, n))])
def test_what_a_function_returns_is_in_the_reference(name):
    kind = inspect.signature(getattr(quietct, name)).return_annotation
    if inspect.isclass(kind) and kind.__module__.startswith("quietct."):
        assert not list(lacks(kind))
        assert kind.__name__ in NAMES or f"{kind.__module__}.{kind.__name__}" in REFERENCE


def test_the_version_is_the_same_everywhere():
    cited = yaml.safe_load((ROOT / "CITATION.cff").read_text("utf-8"))["version"]
    assert quietct.__version__ == version("quietct") == cited
