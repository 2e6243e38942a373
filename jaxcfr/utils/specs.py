"""Specs such as `leduc(ranks=5)`, and the catalogue of games that they may name.

A spec names a game, an algorithm or a way to make buckets. It looks like a Python call, and is read
with Python's parser, but nothing in it is run. The catalogue is the entry points `jaxcfr.games` of
the installed packages.
"""

import ast
import difflib
import functools
import inspect
import math
import re
from collections.abc import Callable, Collection
from importlib.metadata import EntryPoints, entry_points
from importlib.util import find_spec
from typing import Any, TypeVar

_T = TypeVar("_T")
_MAX_LENGTH = 2_000
_WORDS = {"true": True, "false": False, "inf": math.inf}
# A quoted text, or else a value such as `sapcfr+` or `constant-dcfr`, which Python cannot read.
_SIGNED_WORD = re.compile(r"""'[^']*'|"[^"]*"|= *([A-Za-z]\w*[+-][\w+-]*) *(?=[,)])""")


def unknown(kind: str, name: object, valid: Collection[str]) -> ValueError:
    """The error for a name that is not among the valid ones."""
    close = difflib.get_close_matches(str(name), valid, n=1)
    hint = f" Did you mean {close[0]}?" if close else ""
    return ValueError(f"unknown {kind}: {name!r}.{hint} Valid: {', '.join(valid) or 'none'}")


def parse(spec: str) -> tuple[str, dict[str, Any]]:
    """Split a spec into its name and arguments. Nothing in it is run."""
    if len(spec) > _MAX_LENGTH:
        raise ValueError(f"a spec may have {_MAX_LENGTH:,} characters, not {len(spec):,}")
    name, bracket, rest = spec.strip().partition("(")
    rest = _SIGNED_WORD.sub(lambda found: f"={found[1]!r}" if found[1] else found[0], rest)
    try:
        call = ast.parse(f"f({rest if bracket else ')'}", mode="eval").body
        if not isinstance(call, ast.Call) or not isinstance(call.func, ast.Name) or call.args:
            raise ValueError
        arguments = {keyword.arg or "**": _value(keyword.value) for keyword in call.keywords}
        if len(arguments) < len(call.keywords):
            raise ValueError
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        raise ValueError(
            f"cannot read {spec!r}: write name(key=value, ...), each key once, "
            "with numbers, words or [lists] as values"
        ) from None
    return name.strip(), arguments


def parse_path(spec: str) -> tuple[str, dict[str, Any]]:
    """Split `table (1).csv(labels=both)` into the path and its arguments, if it has any."""
    if match := re.fullmatch(r"(.+\.\w+) *(\([^()]*=[^()]*\))\s*", spec, re.DOTALL):
        return match[1], parse(f"file{match[2]}")[1]
    return spec, {}


def call(name: str, factory: Callable[..., _T], arguments: dict[str, Any]) -> _T:
    """Call the factory, having checked the names of the arguments."""
    valid = inspect.signature(factory).parameters
    for key in arguments:
        if key not in valid:
            raise unknown(f"parameter of {name}", key, valid)
    return factory(**arguments)


def _value(node: ast.expr) -> Any:
    """An argument of a spec. A bare word is a string, unless it is true, false or inf."""
    match node:
        case ast.Constant(value):
            return value
        case ast.Name(word):
            return _WORDS.get(word.lower(), word)
        case ast.List(items) | ast.Tuple(items):
            return tuple(map(_value, items))
        case ast.UnaryOp(ast.USub(), operand) if isinstance(number := _value(operand), int | float):
            return -number
    raise ValueError


@functools.cache
def _entries() -> EntryPoints:
    """The catalogue. It is cached, since finding it reads the metadata of every package."""
    return entry_points(group="jaxcfr.games")


def game_names() -> list[str]:
    """List the catalogue of games.

    Returns:
        The names that `load` knows, in alphabetical order.

    Examples:
        >>> "leduc" in jaxcfr.game_names()
        True
    """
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
    """A function's parameters as `name=default, ...`."""
    required = [None] * (len(parameters.args) - len(parameters.defaults))
    names = parameters.args + parameters.kwonlyargs
    values = [*required, *parameters.defaults, *parameters.kw_defaults]
    pairs = zip(names, values, strict=True)
    return ", ".join(f"{name.arg}={_written(value)}" for name, value in pairs)


def _written(value: ast.expr | None) -> str:
    """A default as a spec would have it, where words need no quotes. No default is `...`."""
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
