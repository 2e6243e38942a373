"""`search`: depth-limited search from one position, checked and in float64."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
import numpy.typing as npt

from jaxcfr.compiling.array_rules import ArrayRules
from jaxcfr.defaults import MAX_DEPTH
from jaxcfr.search.backup import choose
from jaxcfr.search.checks import (
    check_count,
    check_limits,
    checked_pruning,
    checked_roots,
    checked_view,
    state_parts,
    with_keys,
)
from jaxcfr.search.limits import search_within_limits
from jaxcfr.search.pure import MAX_BYTES
from jaxcfr.search.views import View
from jaxcfr.specs import call
from jaxcfr.statements import statement

Floats = npt.NDArray[np.float64]

MAX_REPEATS = 1_000_000


@dataclasses.dataclass(frozen=True)
class Lookahead:
    """What a search found."""

    values: Floats  # [player]
    action: int | None  # the mover's best; None at depth 0, or if no player is to move
    action_name: str | None
    action_values: Floats  # [action, player]: NaN if illegal or cut off by pruning
    nodes: int
    standard_error: Floats | None  # [player]: of `values`, if anything was sampled


@dataclasses.dataclass(frozen=True)
class Options:
    evaluate: Callable[..., Any] | None = None
    params: Any = None
    pruning: str | None = None
    bounds: tuple[float, float] | None = None
    every_action: bool = False
    samples: int | None = None
    seed: int = 0
    repeats: int = 8
    max_nodes: float | None = None
    max_bytes: float = MAX_BYTES

    def __post_init__(self) -> None:
        check_count("seed", self.seed, 0, 2**63 - 1)
        check_count("repeats", self.repeats, 2, MAX_REPEATS)
        check_limits(self.max_nodes, self.max_bytes)


def search(game: Any, depth: int, root: Any = None, **options: Any) -> Lookahead:
    """Search a position `depth` decisions deep.

    Args:
        game: a spec such as `"pig(goal=50)"`, or array rules.
        root: the state to search, by default the initial one.
        options: those of `expectimax`, but for `key` and `max_chances`. With `samples`, `repeats`
            (8) independent searches are drawn from `seed` (0) and averaged, and their spread gives
            the standard error. `max_nodes` is 1e10 by default, or 1e9 with pruning.

    Raises:
        ValueError: if the game hides information, its rules are inconsistent, a value lies outside
            the bounds of pruning, or the search would visit more than `max_nodes`.
    """
    name, rules = statement(game)
    given = call("search", Options, options)
    with jax.enable_x64(True):
        view = checked_view(rules, given.evaluate, given.params, given.samples)
        roots = checked_roots(rules, stacked(rules, [rules.initial() if root is None else root]))
        if jax.eval_shape(appearance, rules, roots)[2] is not None:
            raise ValueError(
                f"{name} has hidden information, which a search would see. Solve it with CFR, or "
                "pass the states that the mover thinks possible to search_hidden"
            )
        return average_search(view, roots, np.ones(1), depth, given)


@jax.jit
def appearance(rules: ArrayRules, roots: Any) -> Any:
    """The mover, the legal actions and the infoset of each root."""
    return jax.vmap(lambda s: (rules.player(s), rules.legal(s), rules.infoset(s)))(roots)


def stacked(rules: ArrayRules, states: Sequence[Any]) -> Any:
    structure = jax.tree.structure(jax.eval_shape(type(rules).initial, rules))
    parts = zip(*(state_parts(structure, state) for state in states), strict=True)
    return jax.tree.unflatten(structure, map(np.stack, parts))


def average_search(
    view: View, roots: Any, weights: Floats | None, depth: int, given: Options
) -> Lookahead:
    """The best action on average over roots with one mover: weighted, or else a random sample."""
    check_count("depth", depth, 0, MAX_DEPTH)
    is_sampled = weights is None or view.samples is not None
    if weights is None:
        weights = np.ones(1)
    elif is_sampled:
        roots = jax.tree.map(lambda x: np.concatenate([x] * given.repeats), roots)
    every_action = given.every_action or is_sampled
    pruning = checked_pruning(view.rules, given.pruning, given.bounds, every_action)
    keyed = with_keys(view, roots, jax.random.key(given.seed))
    found = search_within_limits(view, keyed, depth, pruning, given.max_nodes, given.max_bytes)

    def by_trial(values: Any) -> Floats:
        grouped = np.reshape(values, (-1, len(weights), *values.shape[1:]))
        return np.tensordot(weights, grouped, (0, 1))

    trials, table = by_trial(found.values), by_trial(found.action_values)
    action_values, action = table.mean(0), None
    if found.action[0] >= 0:
        mover = np.asarray(view.player(jax.tree.map(lambda x: x[0], keyed)))
        action = int(choose(mover, action_values, ~np.isnan(action_values[:, 0]))[1])
        trials = table[:, action]
    return Lookahead(
        values=trials.mean(0),
        action=action,
        action_name=None if action is None else view.rules.action_name(action),
        action_values=action_values,
        nodes=int(found.nodes),
        standard_error=trials.std(0, ddof=1) / math.sqrt(len(trials)) if is_sampled else None,
    )
