"""How a game states its bets, and action abstraction: the same game with only a few sizes.

The rest of the package reads both a `BettingState` and a hold'em spot as linked `BetNode`s, which
are made here.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from jaxcfr.compiler.decisions import Ints
from jaxcfr.compiler.layout import Layout
from jaxcfr.compiler.outline import Outline
from jaxcfr.compiler.size_limits import check_size
from jaxcfr.compiler.states import CHANCE, TERMINAL, PublicState, python_rules
from jaxcfr.game import Game, compiled_game
from jaxcfr.holdem.notation import PLAYERS, Sizes, SizeTable
from jaxcfr.holdem.outline import SpotOutline
from jaxcfr.holdem.spot import Spot
from jaxcfr.holdem.structure import SpotStructure
from jaxcfr.loading import load
from jaxcfr.sources import GameLike, GameSource, game_file, game_source
from jaxcfr.utils.checks import check_number

_CAVEAT = "measured against the abstraction's bet sizes only, and not in the full game"
_BETTING_MEMBERS = ("pair_weights", "bet_range", "fraction", "bet")


FOLD = -1.0  # as a size, so that sizes put a fold first, then the check or call, then the bets

_ONE_BOARD = np.zeros(1, int)
_MAX_UNCOMPILED = 2_000_000  # nodes


def fractions(sizes: Any) -> list[float]:
    """A user's size or sizes, checked, distinct and rising."""
    given = list(sizes) if isinstance(sizes, Iterable) and not isinstance(sizes, str) else [sizes]
    if not given or any(size is None for size in given):
        raise ValueError(f"sizes must be one or more fractions of the pot, not {sizes!r}")
    for size in given:
        check_number("a fraction of the pot", size, least=0)
    return sorted(set(map(float, given)))


class BettingState(PublicState, Protocol):
    """A `PublicState` in which both players see every move, and each move has a size.

    A decision offers one check or call, at most one fold, and any number of bets or raises.
    """

    @property
    def bet_range(self) -> tuple[float, float]:
        """The smallest and largest legal bet. Only the initial state needs it."""

    def fraction(self, action: Hashable, /) -> float | None:
        """Measure an action.

        Args:
            action: one that `actions` offers, or that `bet` gave.

        Returns:
            What it adds beyond a call, over the pot after calling. So it is 0 for a check or
            call. For a fold it is None.
        """

    def bet(self, fraction: float, /) -> Hashable:
        """Make a bet or raise.

        Args:
            fraction: its size, within `bet_range`.

        Returns:
            The action, which `child` must take even if `actions` does not offer it.
        """


# The same sizes everywhere, or a function from a state to its sizes.
BetSizes: TypeAlias = float | Iterable[float] | Callable[[BettingState], Iterable[float]]


class RestrictedState(NamedTuple):
    """A betting state that offers the given sizes wherever its game offers a bet."""

    inner: Any
    sizes: Sequence[float] | Callable[[Any], Iterable[float]]
    bet_range: tuple[float, float]

    @classmethod
    def of(cls, root: BettingState, sizes: BetSizes) -> RestrictedState:
        sizes = sizes if callable(sizes) else legal_sizes(sizes, root.bet_range)
        return cls(root.inner if isinstance(root, cls) else root, sizes, root.bet_range)

    @property
    def note(self) -> str:
        return _CAVEAT

    def actions(self, player: int) -> list[Hashable]:
        offered = self.inner.actions(player)
        others = [action for action in offered if not self.inner.fraction(action)]
        if len(others) == len(offered):
            return others
        sizes = self.sizes
        if callable(sizes):
            given = sizes(self.inner)
            sizes = list(given) if isinstance(given, Iterable) else [given]
            sizes = sizes and legal_sizes(sizes, self.bet_range)
        # Where a stack caps bets, several sizes may be one action.
        return [*others, *dict.fromkeys(map(self.inner.bet, sizes))]

    def child(self, action: Any) -> RestrictedState:
        return RestrictedState(self.inner.child(action), self.sizes, self.bet_range)

    def __getattr__(self, name: str) -> Any:
        if name == "transposition_key" and callable(self.sizes):
            raise AttributeError(name)  # the function may give other sizes at states with one key
        return getattr(self.inner, name)

    def __repr__(self) -> str:
        return repr(self.inner)


def restrict(game: GameLike, sizes: BetSizes) -> Game:
    """Compile a game with only these sizes, wherever it has bets or raises.

    Args:
        game: a `BettingState` or a hold'em spot, its spec, or its compiled game.
        sizes: fractions of the pot. For a `BettingState` it may be a function from a state where a
            bet is allowed to the sizes there, which may be none.

    Returns:
        The abstract game. Its exploitabilities are measured against these sizes only.

    Raises:
        ValueError: if the game does not state its bets, has buckets, or does not allow a size.

    Examples:
        >>> jaxcfr.betting.restrict("continuous_leduc", [0.5]).name
        'continuous_leduc with bets of 50%'
    """
    name, rules, file = betting_rules(game)
    if callable(sizes):
        if isinstance(rules, Spot):
            raise ValueError("a spot needs a list of sizes; for finer choices set its bets")
        return load(GameSource(f"{name} with chosen bets", RestrictedState.of(rules, sizes), file))
    sizes = legal_sizes(sizes, (0, math.inf))
    name = f"{name or 'the spot'} with bets of {', '.join(f'{100 * x:.4g}%' for x in sizes)}"
    if isinstance(rules, Spot):
        shares = [f"{100 * size:.10f}%" for size in sizes]
        bets, raises = (_where_offered(x, shares) for x in (rules.bet_sizes, rules.raise_sizes))
        spot = load(dataclasses.replace(rules, bets=bets, raises=raises, name=name))
        outline = dataclasses.replace(spot.outline, caveat=_CAVEAT)
        return compiled_game(outline, Layout(spot.stages, spot.numberings), file=file)
    return load(GameSource(name, RestrictedState.of(rules, sizes), file))


def _where_offered(table: SizeTable, shares: list[str]) -> Sizes:
    """Street -> player -> the shares, or none where the spot has none."""
    return {
        street: {name: shares if table[street, p] else [] for p, name in enumerate(PLAYERS)}
        for street, _ in table
    }


def legal_sizes(sizes: Any, bet_range: tuple[float, float]) -> list[float]:
    """The distinct sizes in rising order, if the game allows them all."""
    (low, high), rising = bet_range, fractions(sizes)
    for size in rising:
        if not (low <= size <= high and size > 0):
            raise ValueError(
                f"a bet of {size:g} of the pot is outside the legal range, {low:g} to {high:g}"
            )
    return rising


def betting_rules(game: Any) -> GameSource:
    """The name and the `BettingState` or `Spot` of a compiled game, its outline, or a spec."""
    if isinstance(game, Game) and game.buckets is not None:
        raise ValueError("new bet sizes would lose the buckets: choose them before jaxcfr.abstract")
    outline = game.outline if isinstance(game, Game) else game
    if isinstance(outline, Outline):
        own = outline.structure.spot if isinstance(outline, SpotOutline) else outline.rules
        game = GameSource(outline.name, own, game_file(game))
    name, rules, _ = stated = game_source(game)
    if not (isinstance(rules, Spot) or all(hasattr(rules, x) for x in _BETTING_MEMBERS)):
        raise ValueError(
            f"{name} does not state its bets as fractions of the pot: "
            "it must be a hold'em spot or a jaxcfr.betting.BettingState"
        )
    return stated


@dataclasses.dataclass(eq=False, slots=True)
class BetNode:
    """A point in the betting. In hold'em it stands for that point on every board of its street."""

    player: int = TERMINAL
    sizes: tuple[float, ...] = ()  # [child]: rising. Empty where chance moves.
    children: list[BetNode] = dataclasses.field(default_factory=list)
    rows: Any = None  # [board, child]: the mover's sequences in the compiled game
    boards: Any = None  # where chance moves, [next board]: the board that it follows
    outcomes: tuple[str, ...] = ()  # [child]: chance's
    state: Any = None  # of a `BettingState`

    @property
    def passive(self) -> int:
        """Where the check or call is among the children."""
        return self.sizes.index(0)


def compiled_nodes(outline: Outline) -> BetNode:
    """The root of a compiled game's betting."""
    if isinstance(outline, SpotOutline):
        return _spot_nodes(outline.structure)
    return stated_nodes(betting_rules(outline).rules, outline)


def stated_nodes(root: Any, outline: Outline | None = None) -> BetNode:
    """Walk a `BettingState`. The nodes have `rows` if its compiled tree is given."""
    players = outline.players if outline else ()
    firsts = [dict(zip(p.infosets, p.first.tolist(), strict=True)) for p in players]
    top, seen = BetNode(state=root), set()
    stack, count, next_check = [top], 1, 0
    while stack:
        node = stack.pop()
        state = node.state
        node.player = player = state.player()
        if player == TERMINAL:
            continue
        if player == CHANCE:
            outcomes = state.chance_outcomes()
            moves = list(dict(outcomes))
            node.outcomes, node.boards = tuple(map(str, moves)), _ONE_BOARD
        else:
            name = str(state.infoset(player))
            if (player, name) in seen:
                raise ValueError(f"a betting game hides no move, but two states are named {name!r}")
            seen.add((player, name))
            node.sizes, moves, order = _ranked(state, player, name)
            node.rows = firsts[player][name] + order[None] if outline else None
        node.children = [BetNode(state=state.child(move)) for move in moves]
        stack += node.children
        if (count := count + len(moves)) > next_check and outline is None:
            limit = _MAX_UNCOMPILED, "Use fewer bet sizes, or fewer raises"
            next_check = check_size(python_rules(root), "the betting tree", count, *limit)
    return top


def _ranked(state: Any, player: int, name: str) -> tuple[tuple[float, ...], list[Any], Ints]:
    """The rising sizes, their actions, and the index of each among the actions offered."""
    actions = list(state.actions(player))
    stated = [state.fraction(action) for action in actions]
    sizes = [FOLD if size is None else float(size) for size in stated]
    if 0 not in sizes or len(set(sizes)) < len(sizes) or not all((x or 0) >= 0 for x in stated):
        raise ValueError(
            f"the actions at {name!r} need distinct fractions of the pot, with 0 for one check or "
            f"call and None for a fold, but have {stated}"
        )
    order = sorted(range(len(sizes)), key=sizes.__getitem__)
    return tuple(sorted(sizes)), [actions[place] for place in order], np.array(order)


def _spot_nodes(structure: SpotStructure) -> BetNode:
    """Link a spot's streets into one tree, with each bet as a fraction of the pot after calling."""
    nodes = [[BetNode() for _ in street.nodes] for street in structure.streets]
    for index, (street, own) in enumerate(zip(structure.streets, nodes, strict=True)):
        for node, stated in zip(own, street.nodes, strict=True):
            if stated.kind != "decision":
                continue
            player, level = stated.player, max(stated.paid)
            extras = (street.nodes[child].paid[player] - level for child in stated.children)
            node.player, node.children = player, [own[child] for child in stated.children]
            pot = structure.spot.pot + 2 * level
            node.sizes = tuple(FOLD if x < 0 else x / pot for x in extras)
            sequences = street.before[stated.children, player]
            node.rows = structure.sequences[player][index][:, sequences]
        for following in structure.streets[index + 1 : index + 2]:
            boards = np.array([board.parent for board in following.boards])
            for deal, entry in zip(street.where("deal"), following.street.entries, strict=True):
                node = own[deal]
                node.player, node.children, node.boards = CHANCE, [nodes[index + 1][entry]], boards
    return nodes[0][0]
