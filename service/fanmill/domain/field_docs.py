"""The docstrings under a struct's fields, which the API's reference shows as their descriptions."""

import ast
import inspect
import sys
from functools import cache
from itertools import pairwise


@cache
def field_docs(struct: type) -> dict[str, str]:
    """By field name, inherited ones too. Python keeps no such docstring, so the source is read."""
    found: dict[str, str] = {}
    for base in reversed(struct.__mro__):
        if base.__module__.startswith("fanmill."):
            found |= _docs_in(base.__module__).get(base.__name__, {})
    return found


@cache
def _docs_in(module: str) -> dict[str, dict[str, str]]:
    tree = ast.parse(inspect.getsource(sys.modules[module]))
    return {node.name: _of_class(node) for node in tree.body if isinstance(node, ast.ClassDef)}


def _of_class(node: ast.ClassDef) -> dict[str, str]:
    found = {}
    for pair in pairwise(node.body):
        match pair:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                found[name] = " ".join(text.split())
    return found
