"""`search`, `search_batch` and `search_hidden`: search of array rules to a depth, from the host.

They check their input, run the program of `expectimax` in float64, and return NumPy.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np
import numpy.typing as npt

from jaxcfr.compiler.array_precision import in_either_mode
from jaxcfr.compiler.array_rules import ArrayRules, ArrayState
from jaxcfr.compiler.decisions import Floats
from jaxcfr.kernels.compilation import jit
from jaxcfr.kernels.xla import BRIEF
from jaxcfr.search.backup import choose
from jaxcfr.search.checks import USE_CFR, array_source, hidden_information
from jaxcfr.search.limits import SearchOptions, checked_seed, host_rules, search_within_limits
from jaxcfr.search.results import BatchResult, Lookahead, is_bad_chance
from jaxcfr.search.rules import SearchRules, checked_roots, state_parts
from jaxcfr.sources import GameLike
from jaxcfr.utils.checks import check_count
from jaxcfr.utils.defaults import MAX_DEPTH

_REPEATS, _MAX_REPEATS = 8, 1_000_000


def search(
    game: GameLike,
    depth: int,
    root: ArrayState = None,
    *,
    repeats: int = _REPEATS,
    **options: Unpack[SearchOptions],
) -> Lookahead:
    """Search one position `depth` decisions deep, by the recursion that `expectimax` states.

    Args:
        game: array rules, or a spec such as `"pig(goal=50)"` that names some.
        depth: how many decisions to look ahead. Chance's moves do not count.
        root: the state to search, by default the initial one.
        repeats: with `samples`, how many independent searches to average. Their spread gives the
            standard error.
        **options: the keywords of `SearchOptions`: `evaluate`, `params`, `pruning`, `bounds`,
            `every_action`, `samples`, `seed`, `max_nodes`, `max_bytes` and `devices`.

    Returns:
        Each player's value, the mover's best action, and the values of all the actions.

    Raises:
        ValueError: if the game hides information, its rules are inconsistent, a value lies outside
            the bounds of pruning, or the search would visit more than `max_nodes`.

    Examples:
        >>> jaxcfr.search.search("pig(goal=10)", depth=3).action_name
        'roll'
    """
    name, rules, _ = array_source(game)
    with jax.enable_x64(True):
        search_rules = host_rules("search", rules, root, options)
        roots = checked_roots(rules, _stacked(rules, [_initial(rules) if root is None else root]))
        _check_nothing_hidden(name, rules, roots)
        return _average_search(search_rules, roots, np.ones(1), depth, repeats, options)


def search_batch(
    game: GameLike, depth: int, roots: ArrayState, **options: Unpack[SearchOptions]
) -> BatchResult:
    """Search each of a batch of positions, as `search` does one.

    Args:
        game: array rules, or a spec such as `"pig(goal=50)"` that names some.
        depth: how many decisions to look ahead. Chance's moves do not count.
        roots: states, with a leading axis over them on every array.
        **options: the keywords of `SearchOptions`: `evaluate`, `params`, `pruning`, `bounds`,
            `every_action`, `samples`, `seed`, `max_nodes`, `max_bytes` and `devices`.

    Returns:
        Each root's values and best action, in NumPy.

    Raises:
        ValueError: as `search` does. `max_nodes` limits the whole batch.

    Examples:
        >>> from jaxcfr.games.pig import PigState
        >>> roots = PigState([[0, 0], [0, 0]], total=[0, 10], mover=[0, 0], rolling=[False, False])
        >>> jaxcfr.search.search_batch("pig(goal=10)", 2, roots).values[1].tolist()
        [1.0, -1.0]
    """
    name, rules, _ = array_source(game)
    with jax.enable_x64(True):
        search_rules = host_rules("search_batch", rules, roots, options)
        roots = checked_roots(rules, roots)
        _check_nothing_hidden(name, rules, roots)
        return search_within_limits(search_rules, roots, depth, options)


def _check_nothing_hidden(name: str, rules: ArrayRules, roots: Any) -> None:
    if jax.eval_shape(_observe, rules, roots)[2] is not None:
        also = ", or in Python pass the states that the mover thinks possible to search_hidden"
        raise hidden_information(name, "its rules have an infoset", USE_CFR + also)


@functools.partial(jit, compiler_options=BRIEF)
def _initial(rules: ArrayRules) -> ArrayState:
    """One program, where each operation of `initial` would be compiled by itself."""
    return rules.initial()


@jit
def _observe(rules: ArrayRules, roots: Any) -> Any:
    """The mover, the legal actions and the infoset of each root."""
    return jax.vmap(lambda s: (rules.player(s), rules.legal(s), rules.infoset(s)))(roots)


def _stacked(rules: ArrayRules, states: Sequence[Any]) -> Any:
    """A list of states as one batch."""
    structure = jax.tree.structure(jax.eval_shape(type(rules).initial, rules))
    parts = zip(*(state_parts(structure, state) for state in states), strict=True)
    return jax.tree.unflatten(structure, map(np.stack, parts))


def _average_search(
    search_rules: SearchRules,
    roots: Any,
    weights: Floats | None,
    depth: int,
    repeats: int,
    options: SearchOptions,
) -> Lookahead:
    """Search roots that have one mover, and choose the action that is best on average.

    `weights` are the roots' probabilities, or None if the roots are a random sample. A trial is one
    independent estimate: one sampled root, or one search of all the weighted roots. The spread of
    the trials gives the standard error.
    """
    repeats = check_count("repeats", repeats, 2, _MAX_REPEATS)
    is_sampled = weights is None or search_rules.samples is not None
    if weights is None:
        weights = np.ones(1)
    elif is_sampled:
        roots = jax.tree.map(lambda x: np.concatenate([x] * repeats), roots)
    if is_sampled:  # a mean over trials needs every action's value in each
        options = {**options, "every_action": True}
    found = search_within_limits(search_rules, roots, depth, options)

    def by_trial(values: Any) -> Floats:
        grouped = np.reshape(values, (-1, len(weights), *values.shape[1:]))
        return np.tensordot(weights, grouped, (0, 1))

    trials, table = by_trial(found.values), by_trial(found.action_values)
    action_values, action = table.mean(0), None
    if found.action[0] >= 0 and len(found.action) == 1:
        action = int(found.action[0])
    elif found.action[0] >= 0:
        first = jax.tree.map(lambda x: np.asarray(x)[0], roots)
        mover = np.asarray(search_rules.player((first, None)))
        action = int(choose(mover, action_values, ~np.isnan(action_values[:, 0]))[1])
        trials = table[:, action]
    return Lookahead(
        values=trials.mean(0),
        action=action,
        action_name=None if action is None else search_rules.rules.action_name(action),
        action_values=action_values,
        nodes=int(found.nodes),
        standard_error=trials.std(0, ddof=1) / math.sqrt(len(trials)) if is_sampled else None,
    )


def search_hidden(
    game: GameLike,
    depth: int,
    states: Sequence[ArrayState] | Callable[[jax.Array], ArrayState],
    probabilities: npt.ArrayLike | None = None,
    *,
    draws: int | None = None,
    repeats: int = _REPEATS,
    **options: Unpack[SearchOptions],
) -> Lookahead:
    """Choose one action for all the states that the mover thinks possible.

    It takes the action a with the highest sum, over the states s, of P(s) Q(s, a), where Q is the
    mover's value in a search of s. Below the root everyone sees the state, so this player neither
    bluffs nor expects a bluff.

    Args:
        game: array rules, or a spec such as `"pig(goal=50)"` that names some.
        depth: how many decisions to look ahead. Chance's moves do not count.
        states: a list of states with the same mover, legal actions and infoset; or a JAX function
            from a random key to such a state, which needs `draws`.
        probabilities: `[state]`, of the listed states, which by default are equally likely.
        draws: how many states to sample, in place of searching them all.
        repeats: as for `search`.
        **options: the keywords of `SearchOptions`: `evaluate`, `params`, `pruning`, `bounds`,
            `every_action`, `samples`, `seed`, `max_nodes`, `max_bytes` and `devices`.

    Returns:
        The best action, with values that are means over the states.

    Raises:
        ValueError: if the mover could tell the states apart, the probabilities are no distribution,
            the rules are inconsistent, or the search is too large.

    Examples:
        >>> from jaxcfr.games.pig import PigState
        >>> states = [PigState([0, other], total=10, mover=0, rolling=False) for other in (3, 9)]
        >>> jaxcfr.search.search_hidden("pig(goal=10)", 1, states, [0.5, 0.5]).action_name
        'hold'
    """
    rules = array_source(game).rules
    options = {**options, "every_action": True}
    check_count("depth", depth, 1, MAX_DEPTH)
    if draws is not None:
        draws = check_count("draws", draws, 2, _MAX_REPEATS)
    with jax.enable_x64(True):
        search_rules = host_rules("search_hidden", rules, states, options)
        key = jax.random.fold_in(jax.random.key(checked_seed(options)), 1)
        weights = None
        if callable(states):
            if draws is None or probabilities is not None:
                raise ValueError("a function that samples states needs draws, and no probabilities")
            roots = in_either_mode(jax.vmap(states), jax.random.split(key, draws))
        elif draws is None:
            belief = _belief(len(states), probabilities)
            roots = _stacked(rules, [states[i] for i in np.flatnonzero(belief).tolist()])
            weights = belief[belief > 0]
        else:
            belief = _belief(len(states), probabilities)
            drawn = jax.random.choice(key, len(states), (draws,), p=belief)
            roots = _stacked(rules, [states[i] for i in drawn.tolist()])
        roots = checked_roots(rules, roots)
        _check_alike(rules, roots)
        return _average_search(search_rules, roots, weights, depth, repeats, options)


def _belief(count: int, probabilities: npt.ArrayLike | None) -> Floats:
    """`[state]`: the probabilities of the possible states, checked."""
    if not count:
        raise ValueError("there must be at least one possible state")
    belief = np.asarray([1 / count] * count if probabilities is None else probabilities, float)
    if belief.shape != (count,) or is_bad_chance(jnp.asarray(belief)):
        raise ValueError(
            f"probabilities must be {count} numbers, one for each state, that are not negative "
            "and sum to 1"
        )
    return belief


def _check_alike(rules: ArrayRules, roots: Any) -> None:
    """Refuse states that the mover could tell apart."""
    movers, legal, infosets = _observe(rules, roots)
    if np.min(movers) < 0:
        raise ValueError("a player must be to move in every possible state")
    for name, rows in (("mover", movers), ("legal actions", legal), ("infoset", infosets)):
        if rows is not None and np.any(np.asarray(rows) != np.asarray(rows)[0]):
            raise ValueError(f"the possible states must have the same {name}")
