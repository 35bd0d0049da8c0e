"""What a package may use of another, and what importing pulls in."""

import ast
import collections
import graphlib
import pathlib
import re
import sys

import pytest

from tests.support import ROOT, python

# Imports point down this list, or within a row without a cycle.
ROWS = [
    {"advice"},
    {"search"},
    {"training"},
    {"callbacks", "uncertainty"},
    {"prefit", "retrofit"},
    {"layers", "augment", "text", "tabular"},
    {"initializers", "regularizers", "losses"},
    {"_core"},
]
ROW = {package: index for index, row in enumerate(ROWS) for package in row}
SOURCES = {
    path.relative_to(ROOT / "keras_hidden"): ast.parse(path.read_text())
    for path in (ROOT / "keras_hidden").glob("*/**/*.py")
}


def imported(nodes):
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, "imports are absolute"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_down_without_cycles():
    uses = {path.parts[0]: set() for path in SOURCES}
    for path, tree in SOURCES.items():
        package = path.parts[0]
        for name in imported(ast.walk(tree)):
            if name[0] == "keras_hidden" and name[1] != package:
                assert ROW[name[1]] >= ROW[package], f"{path} imports {name[1]}"
                uses[package].add(name[1])
    assert next(graphlib.TopologicalSorter(uses).static_order()) == "_core"


def is_private(name):
    return name.startswith("_") and not name.startswith("__")


def test_a_package_imports_another_through_its_init_alone():
    for path, tree in SOURCES.items():
        for name in imported(ast.walk(tree)):
            if name[0] == "keras_hidden" and name[1] not in (path.parts[0], "_core"):
                assert len(name) == 3 and not is_private(name[2]), f"{path}: {name}"


def defined_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            if isinstance(node, ast.Name):
                yield node.id
            elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self":
                yield node.attr


def private_uses(tree):
    """Underscore attributes, and strings that could name one: `(name, of_self)`."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute):
            if is_private(node.attr) or node.attr == "__internal__":
                yield node.attr, ast.unparse(node.value) in ("self", "super()")
        elif isinstance(node, ast.Call):
            for argument in node.args[1:2]:
                text = getattr(argument, "value", None)
                if isinstance(text, str) and re.fullmatch(r"_[a-z]\w+", text):
                    yield text, False


def foreign_uses(sources):
    """Those that belong to another package, or to Keras or TensorFlow."""
    owned = collections.defaultdict(set)
    for path, tree in sources.items():
        owned[path.parts[0]].update(defined_names(tree))
    return {
        (path.as_posix(), name)
        for path, tree in sources.items()
        for name, of_self in private_uses(tree)
        if name not in owned[path.parts[0]] | {"_make", "_replace"}  # Named tuples'.
        # A subclass may use the hooks of a base in `_core`.
        and not (of_self and name in owned["_core"])
    }


def test_only_compat_touches_underscore_attributes_that_are_not_its_own():
    assert {path for path, _ in foreign_uses(SOURCES)} == {"_core/compat.py"}


@pytest.mark.parametrize(
    "line",
    [
        "layer._flatten_layers()",
        "getattr(layer, '_remat_mode', None)",
        "augment._find(trait)",
        "self._get_own_losses()",
        "layer._force_dropout",
    ],
)
def test_that_ban_can_fail(line):
    path = pathlib.Path("training/new.py")
    found = foreign_uses({**SOURCES, path: ast.parse(line)})
    assert path.as_posix() in dict(found)


def test_no_instance_is_patched_past_its_own_class():
    for path, tree in SOURCES.items():
        text = ast.unparse(tree)
        if path.as_posix() != "_core/compat.py":
            assert not re.search(r"object\.__setattr__\((?!self)", text), path
        assert "run_functions_eagerly(" not in text, path


def test_kernels_know_nothing_of_the_layers_above_them():
    for path, tree in SOURCES.items():
        if path.parts[:2] == ("augment", "kernels"):
            for name in imported(ast.walk(tree)):
                if name[:2] == ["keras_hidden", "augment"]:
                    assert name[2] in ("kernels", "_native")


def test_only_keras_and_numpy_are_imported_with_the_package():
    allowed = {"keras_hidden", "keras", "numpy", *sys.stdlib_module_names}
    for path, tree in SOURCES.items():
        assert {name[0] for name in imported(tree.body)} <= allowed, path


@pytest.mark.parametrize("version", ["2.15.0", "3.9.2"])
def test_an_old_keras_is_refused_before_anything_else_is_imported(version):
    script = f"""
import sys, types, pytest
sys.modules["keras"] = types.SimpleNamespace(__version__="{version}")
with pytest.raises(ImportError) as caught:
    import keras_hidden
print(caught.value)
"""
    assert f"needs Keras 3.15 or later, but Keras {version}" in python("-c", script)
