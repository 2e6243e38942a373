"""What stays on the host when a game or a policy enters JAX: names, and float64 arrays.

The leaves of a `Game` or a `Policy` are only its numbers. Its `Names` are static data, and compare
equal whenever the infosets and actions do. So two loads of a game can be mixed, and games that
differ only in payoffs share a compilation. The price is that a pytree which comes out of a cached
`jit` may carry the `Names` of another such game. The host therefore trusts them for names alone,
and takes a game's numbers from its leaves (see `Game.host`).
"""

from __future__ import annotations

import dataclasses
import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxcfr.compiler.decisions import Floats
from jaxcfr.compiler.layout import Layout, action_table
from jaxcfr.compiler.outline import Outline
from jaxcfr.kernels.compilation import jit
from jaxcfr.kernels.numbering import ActionTable
from jaxcfr.kernels.stages import BoardView, Operators, Play, Stage, paying_one
from jaxcfr.kernels.traversal import traverse
from jaxcfr.kernels.treeplex import expectation, up

if TYPE_CHECKING:
    from jaxcfr.abstraction.buckets import Buckets
    from jaxcfr.compiler.bucket_index import BucketIndex
    from jaxcfr.game import Game

_T = TypeVar("_T")
_SUM_TOLERANCE = 1e-9  # as a share of a typical payoff


@dataclasses.dataclass(eq=False)
class HostGame:
    """A game's outline and its float64 NumPy arrays, which all copies of a `Game` share."""

    outline: Outline
    layout: Layout | None  # None if the payoffs were replaced, so that only the names still hold
    file: Path | None = None  # that it was read from, which no output may replace
    buckets: Buckets | None = None  # those that the layout holds
    bucket_indexes: Sequence[BucketIndex | None] = ()  # per player, if there are buckets
    abstract: Game | None = None  # the smaller game that they make
    # Whether JAX has taken its names to be equal to those of a game with other payoffs.
    has_namesake: bool = False
    _made: dict[Hashable, Any] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def namesakes(self) -> weakref.WeakSet[HostGame]:
        """Those of such games that still exist."""
        return weakref.WeakSet()

    def __getstate__(self) -> dict[str, Any]:
        # A game must stay fit to send to another process, which weak references are not.
        return {name: value for name, value in vars(self).items() if name != "namesakes"}

    def cached(self, key: Hashable, make: Callable[[], _T]) -> _T:
        """What only some methods need: made at the first call, and kept as long as the game."""
        if key not in self._made:
            self._made[key] = make()
        made: _T = self._made[key]
        return made

    def action_table(self, player: int) -> ActionTable:
        """Where the player's actions lie in an `[infoset, action]` table."""
        stored = self.layout and self.layout.numberings[player].table
        return stored or action_table(self.outline.players[player], self.outline.num_action_ids)

    def with_arrays(self, given: Layout, reach: Operators | None) -> HostGame:
        """This game or a namesake if the arrays are its own, perhaps in float32; else a new one."""
        for known in self, *self.namesakes:
            if known.layout is not None and _is_copy(given.stages, known.layout.stages):
                return known
        layout, reach = jax.tree.map(_in_float64, (given, reach))
        outline = OperatorOutline.of(self.outline, layout, reach)
        changes: Any = {"lossless": False, "obstacle": "the payoffs have changed"}
        buckets = self.buckets and dataclasses.replace(self.buckets, **changes)
        return HostGame(outline, layout, self.file, buckets, self.bucket_indexes)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Names:
    """The infosets and actions of a game, as the static part of a `Game` or a `Policy`.

    Get them from `Game.names`. They are equal if the players have the same infosets and actions in
    the same order, whatever the payoffs.

    Attributes:
        host: the game on the host that they were taken from.
        is_direct: False once they have been through JAX, which may swap them for equal ones.
    """

    host: HostGame
    is_direct: bool = True

    @property
    def is_ambiguous(self) -> bool:
        """Whether they may have come from another game than `host`, with other payoffs."""
        return self.host.has_namesake and not self.is_direct

    @property
    def label(self) -> str:
        """The name of their game, as far as that is known."""
        return (
            f"a game like {self.host.outline.name}" if self.is_ambiguous else self.host.outline.name
        )

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Names):
            return NotImplemented
        ours, theirs = self.host, other.host
        if ours is theirs:
            return True
        if ours.outline is not theirs.outline and (
            hash(self) != hash(other)
            or ours.outline.ordered_digest != theirs.outline.ordered_digest
        ):
            return False
        if None in (ours.layout, theirs.layout) or not ours.outline.same_payoffs(theirs.outline):
            for first, second in (ours, theirs), (theirs, ours):
                first.has_namesake = True
                first.namesakes.add(second)
        return True

    def __hash__(self) -> int:
        # Every call of a jitted function asks, and a digest may have millions of names to make.
        return hash(tuple(decisions.shape for decisions in self.host.outline.players))

    def __repr__(self) -> str:
        # JAX shows this when it refuses to combine two pytrees.
        return f"<the names of {self.host.outline.name}, which game.arrays leaves out>"


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class OperatorOutline(Outline):
    """A game whose payoffs are known only through its operators, since those were replaced.

    What a run needs to know of the payoffs is measured by applying them to a few fixed policies.
    """

    base: Outline  # the game before, whose names this has
    layout: Layout
    reach: Operators | None

    @classmethod
    def of(cls, base: Outline, layout: Layout, reach: Operators | None) -> OperatorOutline:
        shared = {name: getattr(base, name) for name in _NAME_FIELDS}
        return cls(**shared, base=base, layout=layout, reach=reach)

    @property
    def expanded(self) -> NoReturn:
        raise ValueError(
            f"this needs the payoff at every terminal history, but the arrays of {self.name} were "
            "replaced: change payoffs with game.with_payoffs, outside any JAX transformation"
        )

    @functools.cached_property
    def ordered_digest(self) -> str:
        return self.base.ordered_digest

    @property
    def pot(self) -> float | None:
        return self.base.pot

    @functools.cached_property
    def _measured(self) -> Floats:
        """`[policy, (expected payoff, expected size of the payoff), player]`."""
        factors = self.sequence_factors()
        with jax.enable_x64(True), jax.ensure_compile_time_eval():
            policies = ([x**power for x in factors] for power in (1, 0, 6, -6))
            return np.array([_payoff_moments(self.layout.stages, x) for x in policies])

    @property
    def is_constant_sum(self) -> bool:
        sums, sizes = self._measured[:, 0].sum(axis=1), self._measured[:, 1]
        return len(self.players) == 2 and bool(np.ptp(sums) <= _SUM_TOLERANCE * sizes.max())

    @property
    def payoff_sizes(self) -> Floats:
        sizes: Floats = self._measured[:, 1][self._measured[:, 1] > 0]
        return sizes

    @property
    def payoff_checksums(self) -> list[float]:
        return [*self._measured[:, 0].ravel().tolist(), float(self._measured[:, 1].max())]

    def same_payoffs(self, other: Outline) -> bool:
        return self is other  # to measure them here would compile inside JAX's own comparisons

    def check_policy(self, probabilities: Sequence[Floats]) -> None:
        self.base.check_policy(probabilities)

    def check_new_operators(self) -> None:
        self.base.check_new_operators()

    def reach_operators(self, layout: Layout) -> Operators:
        return self.reach or paying_one(layout.stages) or self.expanded


_NAME_FIELDS = "name players histories num_action_ids openspiel openspiel_infoset caveat".split()  # noqa: SIM905


@jit
def _payoff_moments(stages: tuple[Stage, ...], weights: list[jax.Array]) -> jax.Array:
    """`[2, player]`: the mean payoff and its mean size, for play in proportion to the weights."""

    def play(view: BoardView, player: int, _: None) -> tuple[Play, None, None]:
        strategy = view.treeplexes[player].normalise(view.read(player, weights[player]))
        return view.play(player, strategy), None, None

    def finish(view: BoardView, player: int, played: Play, _: None, values: jax.Array) -> Any:
        return up(view.treeplexes[player], abs(values), played.strategy, expectation).entries, None

    found, _ = traverse(stages, range(len(weights)), weights[0].dtype, None, play, finish)
    return jnp.array([(expected, sizes.sum()) for sizes, expected in found]).T


def _is_copy(given: object, own: object) -> bool:
    """Whether two pytrees are equal, once the second is rounded to the types of the first."""
    if len({jax.tree.structure(given), jax.tree.structure(own)}) > 1:
        return False
    pairs = zip(map(np.asarray, jax.tree.leaves(given)), jax.tree.leaves(own), strict=True)
    return all(np.array_equal(x, np.asarray(y, x.dtype)) for x, y in pairs)


def _in_float64(leaf: Any) -> Any:
    array = np.asarray(leaf)
    return array.astype(np.float64) if jnp.issubdtype(array.dtype, jnp.floating) else array
