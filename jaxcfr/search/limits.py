"""Runs a search from the host: finds room for its longest line, and refuses it if too large."""

import math
from typing import Any

import jax

from jaxcfr.search.estimates import HUGE, estimate_nodes, rough_nodes
from jaxcfr.search.findings import Fault, Findings
from jaxcfr.search.pure import count_plies, search_roots
from jaxcfr.search.views import View
from jaxcfr.search.windows import Pruning

_MAX_NODES, _MAX_PRUNED_NODES = 1e10, 1e9
_TRIAL_NODES = 1e6  # a search this small is not worth an estimate
_FIRST_PLIES, _MAX_PLIES = 64, 4096


def search_within_limits(
    view: View,
    roots: Any,
    depth: int,
    pruning: Pruning | None,
    max_nodes: float | None,
    max_bytes: float,
) -> Findings:
    """The findings as NumPy arrays, or a `ValueError` for any fault."""
    usual = _MAX_PRUNED_NODES if pruning else _MAX_NODES
    limit = usual if max_nodes is None else max_nodes
    plies, most_plies = min(count_plies(depth), _FIRST_PLIES), max(count_plies(depth), _MAX_PLIES)

    def run(depth: int, budget: float) -> Findings:
        nonlocal plies
        while True:
            found: Findings = jax.device_get(
                search_roots(view, roots, depth, pruning, plies, budget, max_bytes)
            )
            if found.fault != Fault.PLIES:
                return found
            if plies == most_plies:
                raise ValueError(
                    f"the search is over {plies:,} moves deep: can chance move for ever?"
                )
            plies = min(8 * plies, most_plies)

    def size() -> float:
        totals = estimate_nodes(view, roots, depth, most_plies)
        power = 1.0
        # Pruning leaves about a fixed power of the nodes, which shallower searches measure.
        for shallow in range(1, len(totals) if pruning and totals[-1] > limit else 0):
            if (found := run(shallow, _TRIAL_NODES)).fault:
                break
            power = math.log(found.nodes) / math.log(max(float(found.nodes), totals[shallow], 2))
        return HUGE if totals[-1] >= HUGE else float(totals[-1] ** power)

    # The dense search takes longer to compile than the estimate, so a likely refusal goes first.
    rough = 0 if pruning else rough_nodes(view, roots, depth)
    trial = min(limit, max(_TRIAL_NODES, 4 * rough))
    found = run(depth, trial) if rough <= limit else None
    if found is None or (found.fault == Fault.NODES and trial < limit):
        if (nodes := size()) > 1.25 * limit:
            amount = f"more than {HUGE:.0e}" if nodes >= HUGE else f"about {nodes:.0e}"
            raise ValueError(
                f"the search is too large: it would visit {amount} nodes, and max_nodes is "
                f"{limit:.3g}. Search less deep, sample chance, or raise max_nodes (--max-nodes)"
            )
        found = run(depth, limit)
    found.check()
    return found
