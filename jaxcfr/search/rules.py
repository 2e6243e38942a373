"""Array rules and root states, in the form in which a depth-limited search reads them."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, jaxprs_in_params
from jax.typing import ArrayLike

from jaxcfr.compiler.array_precision import in_either_mode
from jaxcfr.compiler.array_rules import ArrayRules, CheckedRules
from jaxcfr.compiler.states import TERMINAL
from jaxcfr.kernels.compilation import bytes_of
from jaxcfr.kernels.sums import Data
from jaxcfr.search.results import is_bad_chance
from jaxcfr.utils.checks import check_count

_PROBE = 1024  # states that `measure` traces at once, so that work on parameters hardly counts
_MAX_SAMPLES = 100_000

# From a state, or from `params` and a state, to a guess at each player's value, `[player]`.
Evaluation: TypeAlias = Callable[..., ArrayLike]
Params: TypeAlias = Any  # any pytree of arrays, such as a network's weights


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class SearchRules:
    """`CheckedRules` with what a search adds: an evaluation, and perhaps sampled chance.

    Every method takes one state, which here is a pair: the game's own state, and the bits of a
    random key or None if nothing is sampled. The methods are jitted so that each is traced once,
    however often a search uses it.

    Attributes:
        rules: the game.
        evaluation: a pytree that is called with a state in place of the rules' `evaluate`, or None.
        samples: how many outcomes to draw at a chance node, or None to take them all.
    """

    rules: ArrayRules
    evaluation: Any
    samples: int | None = dataclasses.field(metadata={"static": True})

    @property
    def players(self) -> int:
        return self.rules.num_players

    @property
    def _checked(self) -> CheckedRules:
        return CheckedRules(self.rules)

    @jax.jit
    def player(self, state: Any) -> jax.Array:
        return self._checked.player(state[0])

    @jax.jit
    def legal(self, state: Any) -> jax.Array:
        return self._checked.legal(state[0])

    @jax.jit
    def move(self, state: Any, action: jax.Array) -> tuple[Any, jax.Array]:
        """The next state and the rewards. All actions keep the key, so all meet the same draws."""
        own, key = state
        child, rewards = self._checked.child(own, action), self._checked.rewards(own, action)
        return (child, key), jnp.zeros(self.players) if rewards is None else rewards

    @jax.jit
    def chance(self, state: Any) -> jax.Array:
        """`[outcome]`: the probabilities, or the shares of the draws. It is never empty."""
        probabilities = self._checked.chance(state[0])
        if not probabilities.size:
            return jnp.zeros(1)
        if self.samples is None:
            return probabilities
        drawn = _frequencies(_fold(state[1], 0), probabilities, self.samples)
        return jnp.where(is_bad_chance(probabilities), jnp.nan, drawn)

    @jax.jit
    def chance_child(self, state: Any, outcome: jax.Array) -> Any:
        """The state after an outcome, with a key of its own."""
        own, key = state
        child = self._checked.chance_child(own, outcome)
        return child, None if key is None else jax.random.key_data(_fold(key, 1 + outcome))

    @jax.jit
    def payoffs(self, state: Any) -> jax.Array:
        return self._checked.payoffs(state[0])

    @jax.jit
    def leaf(self, state: Any) -> jax.Array:
        """The value of a state where the search stops."""
        if self.evaluation is None:
            guess = self.rules.evaluate(state[0])
        else:
            # As an argument, the evaluation has its weights narrowed with the state.
            guess = in_either_mode(operator.call, self.evaluation, state[0])
        guess = self._checked.per_player("the evaluation", guess)
        return jnp.where(self.player(state) == TERMINAL, self.payoffs(state), guess)


def _frequencies(key: jax.Array, probabilities: jax.Array, draws: int) -> jax.Array:
    """The share of some independent draws that each outcome gets."""
    # The running maximum gives an impossible outcome no room, however the running sum rounds.
    ends = lax.cummax(jnp.where(probabilities > 0, jnp.cumsum(probabilities), 0))
    points = ends[-1] * (1 - jax.random.uniform(key, (draws, 1), probabilities.dtype))
    return jnp.diff((points <= ends).sum(0), prepend=0).astype(probabilities.dtype) / draws


def _fold(bits: jax.Array, number: Any) -> jax.Array:
    """A new key from the bits of a state's key and a number."""
    return jax.random.fold_in(jax.random.wrap_key_data(bits, impl="threefry2x32"), number)


class RuleSizes(NamedTuple):
    """The widths of a game's moves, and the memory that one state takes."""

    actions: int
    outcomes: int
    state_bytes: int
    leaf_bytes: int  # of all the arrays made on the way to one leaf's value
    work_bytes: int  # the same for all the rules together


class SearchTask(NamedTuple):
    """What a compiled search is to do below each root, with or without pruning."""

    rules: SearchRules
    sizes: RuleSizes
    depth: jax.Array  # in decisions, and at least 1
    max_nodes: jax.Array
    plies: int  # the height of the stack


def measure(search_rules: SearchRules, state: Any) -> RuleSizes:
    """The sizes for states shaped as this one. Nothing is run."""
    states = jax.tree.map(lambda x: jax.ShapeDtypeStruct((*x.shape, _PROBE), x.dtype), state)
    index = jax.ShapeDtypeStruct((_PROBE,), "int32")

    def made(function: Callable[..., Any], *more: Any) -> int:
        return _bytes_made(jax.make_jaxpr(jax.vmap(function, -1))(states, *more).jaxpr) // _PROBE

    leaf = made(search_rules.leaf)
    options = made(search_rules.legal) + made(search_rules.chance)
    moves = made(search_rules.move, index) + made(search_rules.chance_child, index)
    return RuleSizes(
        actions=len(jax.eval_shape(search_rules.legal, state)),
        outcomes=len(jax.eval_shape(search_rules.chance, state)),
        state_bytes=bytes_of(state),
        leaf_bytes=leaf,
        work_bytes=leaf + options + moves,
    )


def _bytes_made(jaxpr: Jaxpr) -> int:
    """The bytes of every array in a computation, as if none were fused or freed."""
    return sum(
        sum(map(_bytes_made, jaxprs_in_params(step.params)))
        or bytes_of([v.aval for v in step.outvars])
        for step in jaxpr.eqns
    )


def checked_search_rules(
    rules: ArrayRules, evaluate: Any, params: Any, samples: int | None
) -> SearchRules:
    """The rules with a caller's options, which are checked."""
    if samples is not None:
        samples = check_count("samples", samples, 1, _MAX_SAMPLES)
    if evaluate is None:
        if params is not None:
            raise ValueError("params are for a function passed as evaluate, and there is none")
        return SearchRules(rules, None, samples)
    if not callable(evaluate):
        raise ValueError(f"evaluate must be a function of a state, not {evaluate!r}")
    bound = () if params is None else (params,)
    return SearchRules(rules, jax.tree_util.Partial(evaluate, *bound), samples)


def state_parts(structure: Any, states: Any) -> list[Any]:
    """The arrays of a state or a batch, in which a list of numbers may stand for an array."""
    try:
        parts: list[Any] = structure.flatten_up_to(states)
    except ValueError:
        raise ValueError(
            f"expected a state like the initial one, {structure}, not {jax.tree.structure(states)}"
        ) from None
    return parts


def _cast_exactly(part: Any, dtype: Any) -> Data:
    """A part of the roots in its dtype. Only numbers that are on the host can be checked."""
    if any(isinstance(x, jax.Array) for x in jax.tree.leaves(part)):
        return jnp.asarray(part, dtype)
    given = np.asarray(part)
    with np.errstate(invalid="ignore"):
        cast = given.astype(dtype)
    if not jnp.issubdtype(dtype, jnp.inexact) and (lost := given[cast != given]).size:
        raise ValueError(f"a root holds {lost[0]} where the initial state holds {dtype}")
    return cast


def checked_roots(rules: ArrayRules, roots: Any) -> Any:
    """The roots in the dtypes of the initial state."""
    leaves, structure = jax.tree.flatten(jax.eval_shape(type(rules).initial, rules))
    arrays = list(map(_cast_exactly, state_parts(structure, roots), [x.dtype for x in leaves]))
    count = max(len(x) if x.ndim else 1 for x in arrays)
    if not count:
        raise ValueError("there must be at least one root")
    for array, wanted in zip(arrays, leaves, strict=True):
        if array.shape != (count, *wanted.shape):
            raise ValueError(
                f"each array of the roots needs one leading axis over them: expected the shape "
                f"{(count, *wanted.shape)}, not {array.shape}"
            )
    return jax.tree.unflatten(structure, arrays)


def with_keys(search_rules: SearchRules, roots: Any, key: jax.Array | None) -> Any:
    """Pair each root with a key's bits or with None, which makes it a state of `SearchRules`."""
    if search_rules.samples is None:
        return roots, None
    if key is None:
        raise ValueError("samples need a key, such as jax.random.key(0)")
    return roots, root_keys(key, len(jax.tree.leaves(roots)[0]))


def root_keys(key: jax.Array, count: int) -> jax.Array:
    """`[root, 2]`: the bits of a key for each of so many roots."""
    typed = key if jnp.issubdtype(key.dtype, jax.dtypes.prng_key) else jax.random.wrap_key_data(key)
    return jax.random.bits(typed, (count, 2), "uint32")
