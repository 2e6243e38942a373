"""Frozen records of hyperparameters whose numbers are traced, so that new values reuse a `jit`."""

import dataclasses
import math
from collections.abc import Callable
from numbers import Real
from typing import Any, NoReturn, Self, TypeAlias, TypeVar, dataclass_transform

import jax

# A number, or an optax schedule: a function of the number of iterations completed.
Hyperparameter: TypeAlias = float | jax.Array | Callable[[jax.Array], Any]

_T = TypeVar("_T")
_Layout: TypeAlias = tuple[tuple[str, ...], tuple[tuple[str, Any], ...]]


@dataclass_transform(frozen_default=True)
class Settings:
    """Makes each subclass a frozen dataclass and a pytree.

    Fields that hold numbers or arrays are leaves. Booleans, strings, functions and fields made by
    `static` are not.
    """

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True)(cls)
        cls.__setattr__ = _refuse_assignment  # type: ignore[method-assign, assignment]
        jax.tree_util.register_pytree_node(cls, cls._flatten, cls._unflatten)

    def _flatten(self) -> tuple[list[Any], _Layout]:
        marked = [field.name for field in dataclasses.fields(self) if field.metadata.get("static")]  # type: ignore[arg-type]
        static = {k: value for k, value in vars(self).items() if k in marked or _is_static(value)}
        traced = {name: value for name, value in vars(self).items() if name not in static}
        return list(traced.values()), (tuple(traced), tuple(static.items()))

    @classmethod
    def _unflatten(cls, layout: _Layout, leaves: Any) -> Self:
        # JAX rebuilds pytrees around placeholders, which a subclass's checks would refuse.
        settings = object.__new__(cls)
        vars(settings).update(zip(layout[0], leaves, strict=True))
        vars(settings).update(layout[1])
        return settings


def static(default: _T) -> _T:
    """A field of `Settings` that sets a shape or a branch, so that a new value recompiles."""
    return dataclasses.field(default=default, metadata={"static": True})


def check_hyperparameter(name: str, value: Any, least: float = -math.inf) -> None:
    """Raise unless the value is a schedule, a JAX scalar or a number of at least `least`."""
    if callable(value) or (isinstance(value, jax.Array) and value.ndim == 0):
        return
    if isinstance(value, bool) or not isinstance(value, Real) or not float(value) >= least:
        bound = f" of at least {least:g}" if least > -math.inf else ""
        raise ValueError(f"{name} must be a number{bound} or a schedule, not {value!r}")


def _refuse_assignment(settings: Settings, name: str, value: Any) -> NoReturn:
    raise dataclasses.FrozenInstanceError(
        f"cannot assign to {name}, since {type(settings).__name__} is frozen. Declare a setting as "
        f"a field, such as `{name}: float = 1.0`, with no __init__; change one with "
        "dataclasses.replace; and keep what a rule learns in the state that update returns"
    )


def _is_static(value: Any) -> bool:
    return any(callable(leaf) or isinstance(leaf, bool | str) for leaf in jax.tree.leaves(value))
