"""Reads and runs the lines of Python that make up a recipe.

Trials run the very lines that the user is given to paste, so the two cannot differ.
"""

import ast
import inspect
import sys
from typing import Any

import keras
import numpy as np

DATA_NAMES = {"data", "validation_data"}


def split(code: str) -> list[str]:
    """Its statements, without comments."""
    return [ast.get_source_segment(code, one) or "" for one in ast.parse(code).body]


def names(code: str, use: type[ast.expr_context] = ast.expr_context) -> set[str]:
    """The variables that it mentions, or with `ast.Store` those that it assigns."""
    nodes = (node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name))
    return {node.id for node in nodes if isinstance(node.ctx, use)}


def changes_data(code: str) -> bool:
    return bool(names(code, ast.Store) & DATA_NAMES)


def _libraries() -> dict[str, Any]:
    """The whole package, which is still being imported when this module is."""
    return {"keras": keras, "np": np, "kh": sys.modules["keras_hidden"]}


def _silence(tree: ast.AST) -> None:
    """The user may like to see what a line did, but not once for every trial."""
    for node in ast.walk(tree):
        path = ast.unparse(node.func).split(".") if isinstance(node, ast.Call) else []
        if isinstance(node, ast.Call) and path[:-1] in (
            ["kh", "prefit"],
            ["kh", "retrofit"],
        ):
            function = getattr(getattr(_libraries()["kh"], path[1]), path[2])
            if "verbose" in inspect.signature(function).parameters:
                node.keywords.append(ast.keyword("verbose", ast.Constant(0)))


def run(code: str, **variables: Any) -> dict[str, Any]:
    """Gives the variables afterwards."""
    tree, variables = ast.parse(code), _libraries() | variables
    _silence(tree)
    exec(compile(ast.fix_missing_locations(tree), "<recipe>", "exec"), variables)
    return variables


def value(expression: str, **variables: Any) -> Any:
    return run(f"value = {expression}", **variables)["value"]
