"""The options of the host's searches, and running one within its limits.

The compiled search needs a stack of fixed height, and can only stop at a budget. So the host runs
it again with a higher stack if that overflows, and refuses a search that it estimates to be too
large before the work is done.
"""

from __future__ import annotations

import functools
import math
from typing import Any, TypedDict

import jax

from jaxcfr.compiler.array_estimates import estimate_nodes
from jaxcfr.compiler.array_rules import ArrayRules
from jaxcfr.compiler.size_limits import HUGE, MARGIN
from jaxcfr.kernels.compilation import jit
from jaxcfr.kernels.devices import Devices, mesh_of
from jaxcfr.kernels.xla import BRIEF
from jaxcfr.search.checks import checked_limit
from jaxcfr.search.pure import MAX_BYTES, count_plies, search_on_devices
from jaxcfr.search.results import BatchResult, Fault
from jaxcfr.search.rules import Evaluation, Params, SearchRules, checked_search_rules, root_keys
from jaxcfr.search.windows import checked_pruning
from jaxcfr.utils.checks import check_count
from jaxcfr.utils.defaults import MAX_DEPTH
from jaxcfr.utils.specs import unknown

_MAX_NODES, _MAX_PRUNED_NODES = 1e10, 1e9
_MOST_NODES = 1e14  # weeks of work, so no refusal advises a limit above it
_TRIAL_NODES = 1e6  # a search this small is not worth an estimate
_BRIEF_NODES = 3e5  # a search of at most so many takes milliseconds even unoptimised
_FEW_PLIES, _MAX_PLIES = 32, 4096  # heights of the stack; depths up to 10 share the first


class SearchOptions(TypedDict, total=False):
    """The keyword options of `search`, `search_batch` and `search_hidden`. All are optional.

    Attributes:
        evaluate: gives `[player]` for one state, in place of the rules' own `evaluate`. It is
            called as `evaluate(state)`, or as `evaluate(params, state)` if there are `params`.
        params: a pytree of arrays. New values do not compile again.
        pruning: `alpha-beta`, `star1` or `star2`, for one player or two whose values sum to zero.
        bounds: the least and the most that a state can be worth to player 0, for Star1 and Star2.
            By default they are the rules'.
        every_action: whether pruning must find each action's value, and not only the best.
        samples: how many outcomes to draw, with replacement, in place of all those of chance.
        seed: for those draws; 0 by default.
        max_nodes: the most nodes to visit in all; by default 1e10, or 1e9 with pruning.
        max_bytes: the most working memory on each device; by default 256 MiB.
        devices: a count or a list of devices to share the roots among.
    """

    evaluate: Evaluation | None
    params: Params
    pruning: str | None
    bounds: tuple[float, float] | None
    every_action: bool
    samples: int | None
    seed: int
    max_nodes: float | None
    max_bytes: float | None
    devices: Devices


def host_rules(function: str, rules: ArrayRules, roots: Any, options: SearchOptions) -> SearchRules:
    """The rules as the options of this function see them. It refuses a caller that is traced."""
    for name in options:
        if name not in SearchOptions.__annotations__:
            raise unknown(f"parameter of {function}", name, SearchOptions.__annotations__)
    evaluate, params = options.get("evaluate"), options.get("params")
    # Under `jit` even a constant is traced once it is put on a device.
    inputs = jax.tree.leaves((rules, roots, params, jax.device_put(0)))
    if any(isinstance(x, jax.core.Tracer) for x in inputs):
        raise ValueError("this search runs on the host: under jit, vmap or grad use expectimax")
    return checked_search_rules(rules, evaluate, params, options.get("samples"))


def checked_seed(options: SearchOptions) -> int:
    return check_count("seed", options.get("seed", 0), 0)


@functools.partial(jit, static_argnames="count", compiler_options=BRIEF)
def _seeded_keys(seed: int, count: int) -> jax.Array:
    return root_keys(jax.random.key(seed), count)


def search_within_limits(
    rules: SearchRules, states: Any, depth: int, options: SearchOptions
) -> BatchResult:
    """Search a batch of states. The result is in NumPy, and any fault is a `ValueError`."""
    depth, mesh = check_count("depth", depth, 0, MAX_DEPTH), mesh_of(options.get("devices"))
    kind, bounds = options.get("pruning"), options.get("bounds")
    pruning = checked_pruning(rules.rules, kind, bounds, options.get("every_action", False))
    usual = _MAX_PRUNED_NODES if pruning else _MAX_NODES
    limit = checked_limit("max_nodes", options.get("max_nodes"), usual)
    max_bytes = checked_limit("max_bytes", options.get("max_bytes"), MAX_BYTES)
    seed, count = checked_seed(options), len(jax.tree.leaves(states)[0])
    roots = states, None if rules.samples is None else _seeded_keys(seed, count)
    actions, outcomes = _widths(rules, roots)
    # The leaves if every action were legal and chance moved once before each.
    rough = float(count * min((actions * outcomes) ** depth, HUGE))
    # The choice rests on shapes alone, so that the same search always rounds in the same way.
    # Chance may move twice before the first action.
    drawn = min(outcomes, rules.samples or outcomes)
    is_brief = count * drawn * (actions * drawn) ** depth <= _BRIEF_NODES
    plies = _FEW_PLIES if count_plies(depth) <= _FEW_PLIES else 2 * _FEW_PLIES
    most_plies = max(count_plies(depth), _MAX_PLIES)

    def run(depth: int, budget: float) -> BatchResult:
        """Search, with a higher stack each time that it overflows."""
        nonlocal plies
        while True:
            found = search_on_devices(
                rules, roots, depth, pruning, plies, budget, max_bytes, mesh, is_brief
            )
            if found.fault != Fault.PLIES:
                return found
            if plies == most_plies:
                raise ValueError(
                    f"the search is over {plies:,} moves deep: can chance move for ever?"
                )
            plies = min(8 * plies, most_plies)

    def size() -> float:
        """An estimate of the nodes that the whole search would visit."""
        totals = estimate_nodes(rules.rules, states, depth, most_plies, rules.samples)
        power = 1.0
        # Of n nodes, pruning visits about n ** power. Shallower searches measure the power.
        for shallow in range(1, len(totals) if pruning and totals[-1] > limit else 0):
            if (found := run(shallow, _TRIAL_NODES)).fault:
                break
            power = math.log(found.nodes) / math.log(max(float(found.nodes), totals[shallow], 2))
        return HUGE if totals[-1] >= HUGE else float(totals[-1] ** power)

    # A small search needs no estimate, so the search is first tried on a small budget. But it
    # takes longer to compile than the estimate does, so if a refusal is likely it is not tried.
    rough = 0 if pruning else rough
    trial = min(limit, max(_TRIAL_NODES, 4 * rough))
    found = run(depth, trial) if rough <= limit else None
    if found is None or (found.fault == Fault.NODES and trial < limit):
        if (nodes := size()) > MARGIN * limit:
            amount = f"more than {HUGE:.0e}" if nodes >= HUGE else f"about {nodes:.0e}"
            raise ValueError(
                f"the search is too large: it would visit {amount} nodes, and max_nodes is "
                f"{limit:.3g}. Search less deep"
                + (", or raise max_nodes (--max-nodes)" if nodes < _MOST_NODES else "")
            )
        found = run(depth, limit)
    found.check()
    return found


def _widths(rules: SearchRules, roots: Any) -> tuple[int, int]:
    """How many actions and outcomes the rules have."""
    state = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), roots)
    actions = len(jax.eval_shape(SearchRules.legal, rules, state))
    return actions, len(jax.eval_shape(SearchRules.chance, rules, state))
