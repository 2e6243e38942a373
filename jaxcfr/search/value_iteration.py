"""Value iteration on a graph of states, and a proven bound on its error.

`converge` backs values up a layer at a time, and sweeps over a layer with cycles until its values
settle. A small last change does not prove a small error, since a cycle may be left only rarely. So
`bound_error` argues as follows.

Let one more backup change no value by over `d`, and let no play of nearly best moves stay on cycles
for over `w` moves on average. Then the values plus `d * w` cannot rise in a backup, nor those minus
`d * w` fall, so the true values lie between. Nearly best moves may be able to stay in a set of
states for ever, which is called an end component. Moves within one are not counted, and whoever
stands to gain must be able to force a way out.
"""

import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxcfr.compiler.decisions import Bools, Floats, Ints
from jaxcfr.kernels.compilation import jit
from jaxcfr.kernels.sums import put, take
from jaxcfr.kernels.xla import BRIEF, ONE_CORE, materialise
from jaxcfr.search.backup import average, choose
from jaxcfr.search.state_graph import BLOCK, GraphLayout, MoveTable, blank_values, components

ROUNDING = 8 * float(np.finfo(float).eps)  # a smaller relative change is noise

_SWEEPS_PER_CALL = 50
_WINDOW, _PROGRESS = 20, 0.99  # a change that shrinks less in so many calls has stalled
# A graph with so few moves starts with an unoptimised program, and keeps it for so many calls on a
# block. By then it has either settled, or cost as much as optimising does.
_BRIEF_MOVES, _BRIEF_BLOCKS = 100_000, 200

_ROUGH, _FINE = 0.1, 1e-6  # residuals for counting moves, without end components and with


def converge(
    layout: GraphLayout, values: Floats, residual: float, patient: bool = True
) -> Floats | None:
    """Sweep each layer until no value changes by more than `residual`; None if that stalls.

    Args:
        layout: the graph.
        values: `[player, place]`, to start from, in the shape of `blank_values`.
        residual: the largest change in a last sweep.
        patient: whether to go on with a layer that takes more sweeps than a change needs to spread.
    """
    rewards = layout.decisions.rewards
    if len(values) == 2 and _are_opposed(values) and (rewards is None or _are_opposed(rewards)):
        # The second player's values are the negatives of the first's, which halves the work.
        decisions = layout.decisions._replace(rewards=None if rewards is None else rewards[:, :1])
        first = converge(layout._replace(decisions=decisions), values[:1], residual, patient)
        return None if first is None else np.concatenate([first, 0 - first])
    tables, brief_blocks = [layout.decisions, layout.chances], 0
    if sum(table.children.size for table in tables) <= _BRIEF_MOVES:
        tables = [_with_all_rewards(table, len(values)) for table in tables]
        brief_blocks = _BRIEF_BLOCKS
    spreading = 4 * layout.depth // _SWEEPS_PER_CALL  # calls in which a change may reach all states
    with jax.enable_x64(True):
        groups = jax.device_put(tuple(tables))
        columns = tuple(jax.device_put(column, may_alias=False) for column in values)
        sizes = np.diff(layout.starts, axis=0).max(axis=1)
        for layer in np.flatnonzero(sizes):
            where = groups, layout.starts[layer : layer + 2].T, layout.num_decisions
            goal = residual if layout.has_cycles[layer] else math.inf
            # `earlier` is the change at the last test for a stall. Damped sweeps take half steps.
            earlier, damped = math.inf, False
            for call in itertools.count(1):
                brief_blocks -= math.ceil(sizes[layer] / BLOCK)
                sweeps = _BRIEF_SWEEPS if brief_blocks >= 0 else _SWEEPS
                columns, last = sweeps(columns, *where, goal, damped, layout.blocks)
                if goal == math.inf or (change := float(last)) <= goal:
                    break
                if not patient and call > spreading:
                    return None
                if call % (_WINDOW + spreading) == 0:
                    stalled = not change < _PROGRESS * earlier
                    if stalled and damped:
                        return None
                    # Unequal values can chase each other round a cycle until half steps mix them.
                    earlier, damped = math.inf if stalled else change, damped or stalled
        return np.stack(columns)


def _with_all_rewards(table: MoveTable, players: int) -> MoveTable:
    """The table with a reward for each move and player, so that any rewards share a program."""
    zeros = np.zeros((len(table.children), players, table.children.shape[1]))
    return table._replace(rewards=zeros if table.rewards is None else zeros + table.rewards)


def _sweeps(
    values: tuple[jax.Array, ...],
    groups: tuple[MoveTable, MoveTable],
    bounds: Any,
    offset: Any,
    goal: Any,
    damped: Any,
    blocks: tuple[int, int],
) -> tuple[tuple[jax.Array, ...], jax.Array]:
    """Sweep one layer in place, at least once. Also gives the last sweep's largest change.

    Args:
        values: `[place]` for each player, or for the first alone if the second's are the negatives.
        groups: the tables of the players' states and of chance's.
        bounds: `[group, 2]`, the layer's start and end.
        offset: the place of chance's first state.
        goal: the change at which to stop.
        damped: whether each value moves only half way to its backup.
        blocks: how many states of each group to back up at once.
    """

    def block(group: int, index: Any, carry: Any) -> Any:
        values, change = carry
        (start, stop), size = bounds[group], blocks[group]
        start = jnp.minimum(start + index * size, stop)
        table = jax.tree.map(lambda x: _cut(x, start, size), groups[group])
        mover, children, weights, rewards = table
        below = jnp.stack([take(column, children) for column in values], axis=1)
        below = below if rewards is None else below + rewards
        if mover is None:
            new = average(below, weights)
        else:
            both = jnp.concatenate([below, -below], axis=1) if len(values) == 1 else below
            new = choose(mover, both, weights)[0][: len(values)]
        first = start + group * offset
        old = jnp.stack([_cut(column, first, size) for column in values])
        new = jnp.where(start + jnp.arange(size) < stop, new, old)
        moved = abs(new - old)
        moved = jnp.where(moved > ROUNDING * abs(new), moved, 0)
        change = jnp.maximum(change, jnp.pad(moved, ((0, 0), (0, max(blocks) - size))))
        new, change = materialise((jnp.where(damped, (new + old) / 2, new), change))
        after = tuple(put(column, row, first) for column, row in zip(values, new, strict=True))
        return after, change

    def sweep(loop: Any) -> Any:
        # Taking the groups' blocks in turn lets a value travel many moves in one sweep.
        steps = -((bounds[:, 0] - bounds[:, 1]) // np.array(blocks)).min()
        carry = loop[0], jnp.zeros((len(values), max(blocks)))
        carry = lax.fori_loop(0, steps, lambda i, carry: block(0, i, block(1, i, carry)), carry)
        return carry[0], carry[1].max(), loop[2] + 1

    def goes_on(loop: Any) -> Any:
        return (loop[2] == 0) | ((loop[1] > goal) & (loop[2] < _SWEEPS_PER_CALL))

    after, change, _ = lax.while_loop(goes_on, sweep, (values, jnp.zeros(()), 0))
    return after, change


_SWEEPS, _BRIEF_SWEEPS = (
    jit(_sweeps, donate_argnums=0, static_argnames="blocks", compiler_options=options)
    for options in (ONE_CORE, BRIEF)
)


def _are_opposed(by_player: Floats) -> bool:
    """Whether two players' numbers `[..., player, state]` sum to exactly zero."""
    return np.array_equal(by_player[..., 0, :], -by_player[..., 1, :])


def _cut(array: jax.Array, start: Any, size: int) -> jax.Array:
    """One block of the last axis."""
    return lax.dynamic_slice_in_dim(array, start, size, -1, allow_negative_indices=False)


class MoveLosses(NamedTuple):
    """How each move at each decision compares with the best, under some values."""

    best: Ints  # [decision]: a row of the layout's tables
    loss: Floats  # [move, decision]: what the mover gives up by it; infinite if it is illegal
    change: Floats  # [move, decision]: the most that taking it would change any player's value

    def residual(self, moves: Ints) -> float:
        """The most that any value would change if these moves `[decision]` were taken."""
        return float(np.take_along_axis(self.change, moves[None], axis=0).max(initial=0))


class ErrorBound(NamedTuple):
    error: float  # in any value
    best: Ints  # [decision]: a best move, which leads out of a cycle if that gains
    overrated: Ints  # the places whose value nobody can collect, as play would never end


def move_losses(layout: GraphLayout, values: Floats) -> MoveLosses:
    count = layout.num_decisions
    mover, children, legal, rewards = jax.tree.map(lambda x: x[..., :count], layout.decisions)
    below = values.take(children, axis=1).swapaxes(0, 1)
    below = below if rewards is None else below + rewards
    top, best = choose(mover, below, legal)
    loss = np.take_along_axis(top - below, mover[None, None], axis=1)[:, 0]
    change = abs(below - values[:, :count]).max(axis=1)
    return MoveLosses(np.asarray(best), np.where(legal, loss, np.inf), change)


def bound_error(
    layout: GraphLayout, values: Floats, residual: float, tolerance: float
) -> ErrorBound:
    """Bound the error of values that `converge` gave. Above the tolerance it may be loose."""
    found = move_losses(layout, values)
    residual = max(residual, found.residual(found.best))
    margin = 3 * min(tolerance, 1_000 * residual)
    while True:
        bound = _bound_with_margin(layout, values, found, residual, margin)
        # The bound needs every other move to be worse by more than the values may be off.
        doubtful = (margin < found.loss) & (found.loss <= 3 * min(bound.error, tolerance))
        if bound.error > tolerance or not doubtful.any():
            return bound
        margin = 6 * bound.error


def _bound_with_margin(
    layout: GraphLayout, values: Floats, found: MoveLosses, residual: float, margin: float
) -> ErrorBound:
    """The bound, if a move that loses no more than `margin` counts as nearly best."""
    is_near_best, nowhere = found.loss <= margin, np.zeros(0, int)
    label = np.full(values.shape[1], -1)
    if (moves := _most_moves(layout, is_near_best, label, patient=False)) < math.inf:
        return ErrorBound(residual * moves, found.best, nowhere)

    label = _end_components(layout, *_edges(layout, is_near_best))
    inside = np.flatnonzero(label >= 0)
    if not len(inside):
        return ErrorBound(residual * _most_moves(layout, is_near_best, label), found.best, nowhere)
    if _pays_within(layout, is_near_best, label):
        return ErrorBound(math.inf, found.best, nowhere)
    best, overrated = _exits(layout, values, is_near_best, label, found.best, residual)
    if len(overrated):
        return ErrorBound(math.inf, best, overrated)
    # Such a set counts as one state, so its values must agree.
    example = np.zeros(label.max() + 1, int)
    example[label[inside]] = inside
    spread = 2 * abs(values[:, inside] - values[:, example[label[inside]]]).max()
    moves = _most_moves(layout, is_near_best, label) + 1
    return ErrorBound(float((residual + spread + found.residual(best)) * moves), best, nowhere)


def _most_moves(
    layout: GraphLayout, is_near_best: Bools, label: Ints, patient: bool = True
) -> float:
    """The most moves on cycles that nearly best play can be expected to make.

    It is the value of a game for one player, who makes every decision and is paid 1 for each such
    move. Moves within the end components that `label` marks are not paid.
    """
    tables, groups, start = (layout.decisions, layout.chances), [], 0
    for group, sizes in zip(tables, np.diff(layout.starts.T), strict=True):
        length = group.children.shape[1]
        counted = np.pad(np.repeat(layout.has_cycles, sizes), (0, length - sizes.sum()))[None]
        if label.max() >= 0:
            own = label[start : start + length]
            counted = counted & ((own < 0) | (label[group.children] != own))
        groups.append(group._replace(rewards=counted[:, None]))
        start += sizes.sum()
    legal = np.pad(is_near_best, ((0, 0), (0, len(groups[0].mover) - is_near_best.shape[1])))
    decisions = groups[0]._replace(mover=0 * groups[0].mover, weights=legal)
    counting = layout._replace(decisions=decisions, chances=groups[1])
    residual = _ROUGH if label.max() < 0 else _FINE
    moves = converge(counting, blank_values(layout, 1), residual, patient)
    return math.inf if moves is None else float(moves.max()) / (1 - _ROUGH)


def _edges(layout: GraphLayout, is_near_best: Bools) -> tuple[Ints, Ints]:
    """The places before and after each nearly best action, then each outcome of chance."""
    acted, drawn = np.nonzero(is_near_best), np.nonzero(layout.chances.weights)
    source = np.append(acted[1], layout.num_decisions + drawn[1])
    return source, np.append(layout.decisions.children[acted], layout.chances.children[drawn])


def _end_components(layout: GraphLayout, source: Ints, target: Ints) -> Ints:
    """`[place]`: a label for each largest set that these edges can stay in for ever; else -1."""
    count = blank_values(layout, 0).shape[1]
    while True:
        label = components(source, target, count)
        stays = label[source] == label[target]
        if stays.all():
            return np.where(np.bincount(source, minlength=count) > 0, label, -1)
        leaks = np.zeros(count, bool)  # chance cannot be made to stay
        leaks[source[~stays & (source >= layout.num_decisions)]] = True
        stays &= ~leaks[source]
        source, target = source[stays], target[stays]


def _pays_within(layout: GraphLayout, is_near_best: Bools, label: Ints) -> bool:
    """Whether a move within an end component pays a reward, which would add up without end."""
    if layout.decisions.rewards is None:
        return False
    move, place = np.nonzero(is_near_best)
    stays = (label[place] >= 0) & (label[layout.decisions.children[move, place]] == label[place])
    return bool(layout.decisions.rewards[move[stays], :, place[stays]].any())


def _exits(
    layout: GraphLayout, values: Floats, is_near_best: Bools, label: Ints, best: Ints, noise: float
) -> tuple[Ints, Ints]:
    """Best moves that leave an end component where that gains, and the places with no way out.

    Places are freed from the outside in. A mover who gains needs one nearly best move that leaves,
    and one who loses must have none that stays. Values within `noise` of 0 need no way out.
    """
    stuck = (label >= 0) & (abs(values).max(axis=0) > noise)
    count, best = layout.num_decisions, best.copy()
    while True:
        acting, drawing = np.flatnonzero(stuck[:count]), np.flatnonzero(stuck[count:])
        children, options = layout.decisions.children[:, acting], is_near_best[:, acting]
        leaves = ~stuck[children] | (label[children] != label[acting])
        gains = values[layout.decisions.mover[acting], acting] > 0
        freed = np.where(gains, (leaves & options).any(axis=0), (leaves | ~options).all(axis=0))
        best[acting[freed & gains]] = (leaves & options).argmax(axis=0)[freed & gains]
        is_possible = layout.chances.weights[:, drawing] > 0
        may_leave = ~stuck[layout.chances.children[:, drawing]] & is_possible
        places = np.append(acting[freed], count + drawing[may_leave.any(axis=0)])
        if not len(places):
            return best, np.flatnonzero(stuck)
        stuck[places] = False
