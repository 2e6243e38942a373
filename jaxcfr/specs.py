"""Specs such as `leduc(ranks=5, bets=[2, 4])`: a name from a table and its keyword arguments."""

import ast
import difflib
import inspect
import math
import re
from collections.abc import Callable, Collection
from typing import Any, TypeVar

_T = TypeVar("_T")
_MAX_LENGTH = 2_000
_WORDS = {"true": True, "false": False, "inf": math.inf}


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
