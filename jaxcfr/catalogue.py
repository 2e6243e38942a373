"""The games that installed packages register in the entry-point group `jaxcfr.games`."""

import ast
import functools
from collections.abc import Callable
from importlib.metadata import EntryPoints, entry_points
from importlib.util import find_spec
from typing import Any

from jaxcfr.specs import unknown


@functools.cache
def _entries() -> EntryPoints:
    """Finding them reads the metadata of every installed package."""
    return entry_points(group="jaxcfr.games")


def game_names() -> list[str]:
    """The names that `load` knows."""
    return sorted(_entries().names)


def describe(name: str) -> dict[str, str]:
    """A game's `spec` with every default spelled out, and a line `about` it.

    Both are read from its source, since importing array rules would wait for JAX.
    """
    entry = _entries()[name]
    module: Any = find_spec(entry.module)
    source = module.loader.get_source(entry.module) if module else None
    for node in ast.parse(source or "").body:
        if isinstance(node, ast.FunctionDef) and node.name == entry.attr:
            about = (ast.get_docstring(node) or "").partition("\n")[0]
            return {"name": name, "spec": f"{name}({_defaults(node.args)})", "about": about}
    return {"name": name, "spec": name, "about": f"See {entry.value}."}


def _defaults(parameters: ast.arguments) -> str:
    required = [None] * (len(parameters.args) - len(parameters.defaults))
    names = parameters.args + parameters.kwonlyargs
    values = [*required, *parameters.defaults, *parameters.kw_defaults]
    pairs = zip(names, values, strict=True)
    return ", ".join(f"{name.arg}={_written(value)}" for name, value in pairs)


def _written(value: ast.expr | None) -> str:
    """As in a spec, where words need no quotes."""
    match value:
        case ast.Tuple(items):
            return f"[{', '.join(map(_written, items))}]"
        case ast.Constant(str(word)) if word.isidentifier():
            return word
    return ast.unparse(value) if value else "..."


def game_factory(name: str) -> Callable[..., Any]:
    """The function from a game's parameters to its initial state."""
    for entry in _entries().select(name=name):
        factory: Callable[..., Any] = entry.load()
        return factory
    raise unknown("game", name, [*game_names(), "openspiel:NAME"])
