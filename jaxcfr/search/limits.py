"""Runs a search from the host: finds room for its longest line, and refuses it if too large."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcfr.search.children import descend, numbered
from jaxcfr.search.compaction import number
from jaxcfr.search.dense import count_lanes
from jaxcfr.search.findings import Fault, Findings
from jaxcfr.search.frames import Chunk, Frame, open_chunk, root_chunk
from jaxcfr.search.lanes import measure
from jaxcfr.search.pure import count_plies, search_roots
from jaxcfr.search.views import View
from jaxcfr.search.windows import Pruning

_MAX_NODES, _MAX_PRUNED_NODES = 1e10, 1e8
_TRIAL_NODES, _PRUNED_TRIAL_NODES = 2e6, 5e4  # a search this small is not worth an estimate
_FIRST_PLIES, _MAX_PLIES = 64, 4096
_HUGE = 1e30
_LANES = 512


def search_within_limits(
    view: View,
    roots: Any,
    depth: int,
    pruning: Pruning | None,
    max_nodes: float | None,
    max_bytes: float,
) -> Findings:
    """The findings as NumPy arrays, or a `ValueError` for any fault."""
    usual, trial = (
        (_MAX_PRUNED_NODES, _PRUNED_TRIAL_NODES) if pruning else (_MAX_NODES, _TRIAL_NODES)
    )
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
        totals = estimate_nodes(view, roots, depth, most_plies, max_bytes)
        power = 1.0
        # Pruning leaves about a fixed power of the nodes, which shallower searches measure.
        for shallow in range(1, len(totals) if pruning and totals[-1] > limit else 0):
            if (found := run(shallow, trial)).fault:
                break
            power = math.log(found.nodes) / math.log(max(float(found.nodes), totals[shallow], 2))
        return _HUGE if totals[-1] >= _HUGE else float(totals[-1] ** power)

    is_small = limit <= trial or _rough_bound(view, roots, depth) <= limit
    found = run(depth, limit if is_small else trial)
    if found.fault == Fault.NODES and not is_small:
        if (nodes := size()) > 1.25 * limit:
            amount = f"more than {_HUGE:.0e}" if nodes >= _HUGE else f"about {nodes:.0e}"
            raise ValueError(
                f"the search is too large: it would visit {amount} nodes, and max_nodes is "
                f"{limit:.3g}. Search less deep, sample chance, or raise max_nodes"
            )
        found = run(depth, limit)
    found.check()
    return found


def _rough_bound(view: View, roots: Any, depth: int) -> float:
    """The leaves if every action were legal and chance moved once before each."""
    state = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), roots)
    width = len(jax.eval_shape(View.legal, view, state)) * len(
        jax.eval_shape(View.chance, view, state)
    )
    return float(len(jax.tree.leaves(roots)[0]) * min(width**depth, _HUGE))


def estimate_nodes(view: View, roots: Any, depth: int, plies: int, max_bytes: float) -> list[float]:
    """The nodes of searches 0, 1, ... decisions deep, up to `depth`, the game's end or `_HUGE`."""
    sizes = measure(view, jax.tree.map(lambda x: x[0], roots))
    lanes = min(_LANES, count_lanes(sizes, view.players, 1, max_bytes))
    rng = np.random.default_rng(0)

    def draw(count: int) -> jax.Array:
        kept = rng.choice(count, lanes, replace=False) if count > lanes else np.arange(lanes)
        return jnp.asarray(kept, "int32")

    count = len(jax.tree.leaves(roots)[0])
    chunk = root_chunk(view, roots, draw(count), jnp.int32(depth))
    totals, above, weight = [float(count)], 0.0, max(1, count / lanes)
    for _ in range(plies):
        frame, _, nodes, children, _ = _open(view, sizes, chunk, False)
        count = int(children)
        above += weight * int(nodes)
        if not (count and frame.is_chance):
            totals.append(above + weight * count)
        if not count or len(totals) > depth or totals[-1] >= _HUGE:
            break
        weight *= max(1, count / lanes)
        chunk = _next(view, frame, draw(count))
    else:
        totals.append(above)
    return totals


_open = jax.jit(open_chunk, static_argnames="sizes")


@jax.jit
def _next(view: View, frame: Frame, numbers: jax.Array) -> Chunk:
    compacted = frame._replace(live=number(frame.live.words.T))
    return descend(view, frame, *numbered(compacted, numbers))
