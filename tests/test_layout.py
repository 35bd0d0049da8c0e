"""The direction of imports, and what importing the package pulls in."""

import ast
import graphlib
import sys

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


def test_kernels_know_nothing_of_the_layers_above_them():
    for path, tree in SOURCES.items():
        if path.parts[:2] == ("augment", "kernels"):
            for name in imported(ast.walk(tree)):
                if name[:2] == ["keras_hidden", "augment"]:
                    assert name[2] in ("kernels", "_native")


def test_only_required_packages_are_imported_with_the_package():
    allowed = {"keras_hidden", "keras", "numpy", "tensorflow", *sys.stdlib_module_names}
    for path, tree in SOURCES.items():
        assert {name[0] for name in imported(tree.body)} <= allowed, path


def test_keras_2_is_refused_before_anything_else_is_imported():
    script = """
import sys, types, pytest
sys.modules["keras"] = types.SimpleNamespace(__version__="2.15.0")
with pytest.raises(ImportError) as caught:
    import keras_hidden
print(caught.value)
"""
    assert "needs Keras 3, but Keras 2.15.0" in python("-c", script)
