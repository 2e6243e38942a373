"""Array rules as a search sees them: checked, with its evaluation, and chance perhaps sampled."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxcfr.compiling.array_rules import ArrayRules
from jaxcfr.compiling.rules import TERMINAL
from jaxcfr.search.findings import is_bad_chance


@jax.tree_util.register_pytree_node_class
class View:
    """The rules of one state, with fixed dtypes. Each is traced once, however often it is used.

    A state here is the game's own and the bits of a random key, or None if nothing is sampled.
    """

    def __init__(self, rules: ArrayRules, evaluation: Any, samples: int | None) -> None:
        self.rules, self.evaluation, self.samples = rules, evaluation, samples

    def tree_flatten(self) -> tuple[Any, int | None]:
        return (self.rules, self.evaluation), self.samples

    @classmethod
    def tree_unflatten(cls, samples: int | None, parts: Any) -> "View":
        return cls(parts[0], parts[1], samples)

    @property
    def players(self) -> int:
        return self.rules.num_players

    @jax.jit
    def player(self, state: Any) -> jax.Array:
        return _shaped("player(state)", self.rules.player(state[0]), "int32", ())

    @jax.jit
    def legal(self, state: Any) -> jax.Array:
        return _shaped("legal(state)", self.rules.legal(state[0]), bool, None)

    @jax.jit
    def move(self, state: Any, action: jax.Array) -> tuple[Any, jax.Array]:
        """The next state and the rewards. All actions keep the key, so they meet the same luck."""
        own, key = state
        child = _like("child(state, action)", self.rules.child(own, action), own)
        rewards = self.rules.rewards(own, action)
        rewards = jnp.zeros(self.players) if rewards is None else rewards
        return (child, key), self._per_player("rewards(state, action)", rewards)

    @jax.jit
    def chance(self, state: Any) -> jax.Array:
        probabilities = _shaped("chance(state)", self.rules.chance(state[0]), float, None)
        if not probabilities.size:
            return jnp.zeros(1)
        if self.samples is None:
            return probabilities
        drawn = frequencies(_fold(state[1], 0), probabilities, self.samples)
        return jnp.where(is_bad_chance(probabilities), jnp.nan, drawn)

    @jax.jit
    def chance_child(self, state: Any, outcome: jax.Array) -> Any:
        own, key = state
        child = _like("chance_child(state, outcome)", self.rules.chance_child(own, outcome), own)
        return child, None if key is None else jax.random.key_data(_fold(key, 1 + outcome))

    @jax.jit
    def payoffs(self, state: Any) -> jax.Array:
        return self._per_player("payoffs(state)", self.rules.payoffs(state[0]))

    @jax.jit
    def leaf(self, state: Any) -> jax.Array:
        """The value of a state where the search stops."""
        evaluate = self.rules.evaluate if self.evaluation is None else self.evaluation
        guess = self._per_player("the evaluation", evaluate(state[0]))
        return jnp.where(self.player(state) == TERMINAL, self.payoffs(state), guess)

    def _per_player(self, name: str, values: Any) -> jax.Array:
        return _shaped(name, jnp.atleast_1d(jnp.asarray(values)), float, (self.players,))


def frequencies(key: jax.Array, probabilities: jax.Array, draws: int) -> jax.Array:
    """The share of some independent draws that each outcome gets."""
    # The running maximum gives an impossible outcome no room, however the running sum rounds.
    ends = lax.cummax(jnp.where(probabilities > 0, jnp.cumsum(probabilities), 0))
    points = ends[-1] * (1 - jax.random.uniform(key, (draws, 1), probabilities.dtype))
    return jnp.diff((points <= ends).sum(0), prepend=0).astype(probabilities.dtype) / draws


def _fold(bits: jax.Array, number: Any) -> jax.Array:
    return jax.random.fold_in(jax.random.wrap_key_data(bits, impl="threefry2x32"), number)


def _shaped(name: str, value: Any, dtype: Any, shape: tuple[int, ...] | None) -> jax.Array:
    """The value as an array of this shape, where None stands for any vector."""
    array = jnp.asarray(value)
    if array.ndim != 1 if shape is None else array.shape != shape:
        wanted = "a vector" if shape is None else f"an array of shape {shape}"
        raise ValueError(f"{name} must give {wanted}, not one of shape {array.shape}")
    return array.astype(jax.dtypes.canonicalize_dtype(dtype))


def check_structure(name: str, given: Any, state: Any) -> None:
    found: object = jax.tree.structure(given)
    if found != (wanted := jax.tree.structure(state)):
        raise ValueError(f"{name} must be a state like the initial one, {wanted}, not {found}")


def _like(name: str, child: Any, state: Any) -> Any:
    check_structure(f"what {name} gives", child, state)

    def cast(new: Any, old: jax.Array) -> jax.Array:
        if jnp.issubdtype(jnp.result_type(new), jnp.floating) > jnp.issubdtype(
            old.dtype, jnp.floating
        ):
            raise ValueError(f"{name} gives floats where the state holds {old.dtype}")
        return _shaped(name, new, old.dtype, old.shape)

    return jax.tree.map(cast, child, state)
