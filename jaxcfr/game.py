"""The compiled game: a pytree of padded arrays, with its names on the host."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxcfr.compiler.bounds import PayoffBounds, payoff_bounds
from jaxcfr.compiler.decisions import Decisions, Floats
from jaxcfr.compiler.layout import Layout, entry_layout, weigh
from jaxcfr.compiler.outline import Outline
from jaxcfr.host_game import HostGame, Names
from jaxcfr.kernels.numbering import ActionTable, Numbering
from jaxcfr.kernels.operators import Operator, reach_operator
from jaxcfr.kernels.pytrees import static
from jaxcfr.kernels.stages import Operators, Stage, paying_one, with_operators
from jaxcfr.kernels.sums import Data
from jaxcfr.utils.checks import check_player

if TYPE_CHECKING:
    from jaxcfr.abstraction.buckets import Buckets
    from jaxcfr.compiler.history_rules import CompiledRules

_NO_NAMES = "this is game.arrays or a stack of games, which has no names: use the game itself"


class NotOnHost(ValueError):
    """A game's outline was asked for where only its arrays are at hand."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Game:
    """A compiled game, made by `jaxcfr.load`: a treeplex and a payoff operator for each player.

    It is a pytree whose leaves are its arrays, and whose names are static. As an argument of a
    jitted function it shares a compilation with every game of the same shapes and names. `arrays`
    is the game without names, which shares one with every game of the same shapes.

    Attributes:
        stages: the treeplexes and operators: one stage, or in hold'em one for each street.
        numberings: per player, the maps between the order of a `Policy` and that of the slots.
        origin: the names that it was made with. Read them through `names`.
        reach: the operators with every payoff 1, once `with_reach` has added them.
        bounds: bounds on the payoffs, once `with_bounds` has added them.
        history_rules: the game as array rules, once `with_history_rules` has added them.
        abstract: the smaller game whose infosets are the buckets, if `jaxcfr.abstract` made one.
    """

    stages: tuple[Stage, ...]
    numberings: tuple[Numbering, ...]
    origin: Names | None = static(None)
    reach: Operators | None = None
    bounds: PayoffBounds | None = None
    history_rules: CompiledRules | None = None
    abstract: Game | None = None

    # Names and sizes.

    @property
    def name(self) -> str:
        """The spec or file that it was loaded from, or the name of its rules."""
        return self._named.name

    @property
    def num_players(self) -> int:
        """How many players it has, without chance."""
        return len(self.stages[0].players)

    @property
    def nbytes(self) -> int:
        """The size of the compiled arrays."""
        leaves = jax.tree.leaves((self.stages, self.numberings))
        return sum(getattr(leaf, "nbytes", 0) for leaf in leaves)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """The shape of each player's array in a `Policy`: `[sequence]` or `[sequence, hand]`."""
        pairs = zip(self.numberings, self.stages[0].players, strict=True)
        return [numbering.slot.shape + own.treeplex.hands for numbering, own in pairs]

    def infosets(self, player: int) -> list[str]:
        """List a player's infosets.

        Args:
            player: from 0.

        Returns:
            Their names, in the order of the rows of `Policy.to_array`.
        """
        return list(self._decisions(player).flat.infosets)

    def columns(self, player: int) -> dict[str, dict[str, int]]:
        """Find the columns of `Policy.to_array`.

        Args:
            player: from 0.

        Returns:
            Infoset -> action -> column.
        """
        decisions = self._decisions(player).flat
        return decisions.by_name(decisions.action_id)

    def sequences(self, player: int) -> list[tuple[str, str]]:
        """Name the rows of a player's array in a `Policy`.

        Args:
            player: from 0.

        Returns:
            The last (infoset, action) of each sequence, and `("", "")` for the empty one in row 0.
            In a game with private hands an infoset's name is here without the hand's.
        """
        own = self._decisions(player)
        pairs = zip(own.infosets, own.actions, strict=True)
        return [("", ""), *((infoset, action) for infoset, actions in pairs for action in actions)]

    def hands(self, player: int) -> tuple[str, ...]:
        """Name the columns of a player's array in a `Policy`.

        Args:
            player: from 0.

        Returns:
            The private hands, or none if the game was not stated with any. In hold'em the arrays
            have a few more columns, which are padding.
        """
        return self._decisions(player).hand_names

    def action_table(self, player: int) -> ActionTable:
        """The map between a player's arrays over sequences and their `[infoset, action]` tables.

        Args:
            player: from 0.

        Returns:
            A record whose `spread` makes a table from an array, and whose `collect` undoes that.
        """
        stored = self.numberings[check_player(player, self.num_players)].table
        return stored or self._claimed.action_table(player)

    # Other payoffs.

    @property
    def payoffs(self) -> Floats:
        """A copy of the `[terminal, player]` payoffs, with a row for each terminal history."""
        return self.outline.expanded.payoffs.copy()

    def last_moves(self, terminal: int) -> list[tuple[str, str] | None]:
        """Say which terminal history a row of `payoffs` is.

        Args:
            terminal: the row.

        Returns:
            Each player's last (infoset, action) before it, or None for one who never moved.
        """
        return self.outline.expanded.last_moves(terminal)

    def with_payoffs(self, payoffs: ArrayLike) -> Game:
        """The same tree with other payoffs. Under `jit`, close over the game.

        Args:
            payoffs: `[terminal, player]`, as in `Game.payoffs`. They may be traced.

        Returns:
            A game that has the same shapes for all payoffs, since its layout keeps the zeros.
        """
        host = self.host
        self._refuse_buckets()
        tree = host.outline.expanded
        if np.shape(payoffs) != tree.payoffs.shape:
            raise ValueError(
                f"payoffs must have the shape {tree.payoffs.shape} (terminals, players), "
                f"not {np.shape(payoffs)}"
            )
        entries = host.cached(entry_layout, lambda: entry_layout(tree))
        if isinstance(payoffs, jax.core.Tracer):
            layout = weigh(entries, tree.chance[:, None] * jnp.asarray(payoffs))
            return Game(*layout, Names(HostGame(tree, None, file=host.file)))
        tree = dataclasses.replace(tree, payoffs=np.array(payoffs, np.float64))
        layout = weigh(entries, tree.chance[:, None] * tree.payoffs)
        return compiled_game(tree, layout, file=host.file)

    @property
    def operators(self) -> tuple[Operator, ...]:
        """Each player's payoff operator; in hold'em, that of the first street."""
        return tuple(own.operator for own in self.complete().stages[0].players)

    def with_operators(self, operators: Sequence[Operator]) -> Game:
        """The same decisions with other payoff operators. It works under `jit`.

        Args:
            operators: one for each player, in place of `Game.operators`.

        Returns:
            A game for any full-width solver or evaluator. What needs single histories, such as
            sampling, matches and `solve_exact`, refuses it.
        """
        operators = list(operators)
        if len(operators) != self.num_players or not all(
            isinstance(x, Operator) for x in operators
        ):
            raise ValueError(
                f"expected a jaxcfr.Operator for each of {self.num_players} players, "
                f"not {[type(x).__name__ for x in operators]}"
            )
        self._refuse_buckets()
        game, origin = self.complete(), None
        with contextlib.suppress(ValueError):  # only a method that needs the reach will miss it
            game = game.with_reach()
        if self.origin is not None:
            self._named.check_new_operators()
            origin = Names(HostGame(self._named, None, file=self._claimed.file))
        first, *later = game.stages
        stages = (*with_operators([first], [operators]), *later)
        reach: Any = game.reach
        if reach is not None:
            reach = tuple(map(reach_operator, operators, reach[0])), *reach[1:]
        return Game(stages, game.numberings, origin, reach)

    def slots(self, player: int) -> Data:
        """Find a player's sequences in the padded arrays that an `Operator` sees.

        Args:
            player: from 0.

        Returns:
            `[sequence]`: the slot of each row of the player's array in a `Policy`.
        """
        return self.complete().numberings[check_player(player, self.num_players)].slot

    def by_slot(self, player: int, by_sequence: Data) -> Data:
        """Reorder an array for an `Operator`.

        Args:
            player: from 0.
            by_sequence: `[sequence, ...]`, in the order of the player's array in a `Policy`.

        Returns:
            `[slot, ...]`, with zeros on padding.
        """
        sequence = (
            self.complete().stages[0].players[check_player(player, self.num_players)].sequence
        )
        if len(by_sequence) != (count := self.shapes[player][0]):
            raise ValueError(
                f"player {player} has {count:,} sequences, with the empty one in row 0, "
                f"not {len(by_sequence):,}"
            )
        is_real = (sequence > 0) | (np.arange(len(sequence)) == 0)
        if isinstance(sequence, jax.Array):
            by_sequence = jnp.asarray(by_sequence)
        padded: Data = (by_sequence[sequence].T * is_real).T
        return padded

    # Arrays that only some methods need. Under a trace they must be there already.

    def complete(self) -> Game:
        """The game with a slot for every sequence.

        The usual layout leaves out infosets with one action, and those that lead to no payoff.
        """
        if all(numbering.is_complete for numbering in self.numberings):
            return self
        tree, file = (host := self.host).outline, host.file
        return host.cached(
            "complete", lambda: compiled_game(tree, tree.complete_layout(), file=file)
        )

    def with_reach(self) -> Game:
        """The game with its `reach` operators."""
        if self.reach is not None:
            return self
        if not self.is_on_host and (twins := paying_one(self.stages)) is not None:
            return dataclasses.replace(self, reach=twins)
        reach = self.host.cached("reach", lambda: self.outline.reach_operators(self._host_layout))
        return dataclasses.replace(self, reach=reach)

    def with_bounds(self) -> Game:
        """The game with its `bounds`."""
        if self.bounds is not None:
            return self
        bounds = self.host.cached("bounds", lambda: payoff_bounds(self.outline))
        return dataclasses.replace(self, bounds=bounds)

    def with_history_rules(self) -> Game:
        """The game with its `history_rules`."""
        if self.history_rules is not None:
            return self
        rules = self.host.cached("rules", lambda: self.outline.history_rules(self._host_layout))
        return dataclasses.replace(self, history_rules=rules)

    @property
    def reach_stages(self) -> list[Stage]:
        """The stages with every payoff 1, whose counterfactual values are the others' reach."""
        return with_operators(self.stages, self.with_reach().reach or ())

    # Between JAX and the host.

    @functools.cached_property
    def arrays(self) -> Game:
        """The game without names, for `jit` and `vmap` over games that have different ones."""
        return dataclasses.replace(
            self, origin=None, abstract=self.abstract and self.abstract.arrays
        )

    @property
    def names(self) -> Names | None:
        """Its infosets and actions, as in `Policy(probabilities, game.names)`; None in `arrays`."""
        if self.is_on_host:
            return Names(self.host)
        return self.origin and Names(self.origin.host, is_direct=False)

    @functools.cached_property
    def is_on_host(self) -> bool:
        """Whether it has names and known numbers: it is neither traced nor a batch."""
        if self.origin is None:
            return False
        if self._is_original:
            return True
        is_traced = any(isinstance(x, jax.core.Tracer) for x in jax.tree.leaves(self))
        return not is_traced and self.stages[0].players[0].sequence.ndim == 1

    @functools.cached_property
    def host(self) -> HostGame:
        """What the host knows of it, checked against its leaves, which may have been changed."""
        claimed = self._claimed
        if not self.is_on_host:
            raise NotOnHost(
                "this needs the game on the host, but it is being traced or is a batch: use "
                "jaxcfr.pure, close over the game, or pass solver.prepare(game) or "
                "jaxcfr.pure.prepare(game) to jit"
            )
        if self._is_original:
            return claimed
        return claimed.with_arrays(Layout(self.stages, self.numberings), self.reach)

    def on_host(self) -> Game:
        """The game with float64 NumPy arrays. A float32 copy on a device gets its digits back."""
        return hosted(self.host)

    @property
    def outline(self) -> Outline:
        """Its outline: the names, and what is known of the payoffs."""
        return self.host.outline

    @property
    def buckets(self) -> Buckets | None:
        """Which infosets share their play, in a game from `jaxcfr.abstract`."""
        return self.host.buckets

    @property
    def file(self) -> Path | None:
        """The file that `load` read it from, if any."""
        return self.origin.host.file if self.origin else None

    @property
    def _claimed(self) -> HostGame:
        """The game that the names came from. Its numbers need not be this one's."""
        if self.origin is None:
            raise NotOnHost(f"{_NO_NAMES}, or call jaxcfr.pure.prepare or solver.prepare first")
        return self.origin.host

    @property
    def _named(self) -> Outline:
        return self._claimed.outline

    @property
    def _is_original(self) -> bool:
        layout = self._claimed.layout
        return layout is not None and layout.stages is self.stages

    @property
    def _host_layout(self) -> Layout:
        assert self.host.layout is not None
        return self.host.layout

    def _decisions(self, player: int) -> Decisions:
        return self._named.players[check_player(player, self.num_players)]

    def _refuse_buckets(self) -> None:
        if any(own.bucket_map is not None for own in self.stages[0].players):
            raise ValueError("new payoffs would lose the buckets: set them before jaxcfr.abstract")

    def __repr__(self) -> str:
        if self.origin is None:
            return f"Game(players={self.num_players})"
        buckets = f", buckets={x.name!r}" if (x := self._claimed.buckets) else ""
        return f"Game({self.name!r}, players={self.num_players}{buckets})"


def compiled_game(outline: Outline, layout: Layout, file: Path | None = None) -> Game:
    """The game of an outline and the float64 NumPy arrays that were laid out for it."""
    return hosted(HostGame(outline, layout, file))


def hosted(host: HostGame) -> Game:
    """The game with the arrays that the host keeps."""
    assert host.layout is not None
    return Game(*host.layout, Names(host), abstract=host.abstract)
