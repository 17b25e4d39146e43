"""The package uses no private name of Ray or torch, which may change in any of their releases."""

import ast
import importlib
import inspect
import pkgutil
from pathlib import Path

import pytest

import densecue

LIBRARIES = ("ray", "torch")


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def private_names(sources):
    """Private parts of the libraries' imports, and private attributes that no source defines."""
    nodes = [node for source in sources for node in ast.walk(ast.parse(source))]
    ours = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    ours |= {n.target.id for n in nodes if isinstance(getattr(n, "target", None), ast.Name)}
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    ours |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store) and is_own(node)}
    found = {node.attr for node in attributes if node.attr not in ours or is_of_library(node)}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            module = getattr(node, "module", None)
            for path in (f"{module}.{a.name}" if module else a.name for a in node.names):
                found.update(path.split(".") if path.split(".")[0] in LIBRARIES else [])
    return set(filter(is_private, found))


def is_own(attribute):
    return ast.unparse(attribute.value) == "self"


def is_of_library(attribute):
    return ast.unparse(attribute).split(".")[0] in LIBRARIES


@pytest.mark.parametrize(
    "source",
    [
        "import ray._hidden.worker",
        "from torch._hidden import config",
        "from ray.train import _hidden",
        "torch._hidden.reset()",
        "trainer._hidden = None",
        "self._hidden()",
    ],
)
def test_the_check_finds_a_private_name(source):
    assert private_names([source]) == {"_hidden"}


def test_no_private_name_is_used():
    sources = [path.read_text() for path in Path(densecue.__file__).parent.rglob("*.py")]
    # The standard library's unpickler in Python, which alone can be limited.
    assert private_names(sources) == {"_Unpickler"}


@pytest.mark.slow
def test_no_private_method_is_overridden():
    names = [found.name for found in pkgutil.walk_packages(densecue.__path__, "densecue.")]
    modules = [importlib.import_module(name) for name in names if "__main__" not in name]
    pairs = {
        (ours, base)
        for module in modules
        for _, ours in inspect.getmembers(module, inspect.isclass)
        for base in ours.__mro__
        if ours.__module__ == module.__name__ and base.__module__.split(".")[0] in LIBRARIES
    }
    assert len(pairs) > 20
    overridden = [
        (ours.__name__, name)
        for ours, base in pairs
        for name, value in vars(ours).items()
        if is_private(name) and callable(value) and name in vars(base)
    ]
    assert overridden == []
