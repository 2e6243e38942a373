"""Cut a game at a depth limit, on the host: compile its trunk, and the games below on demand.

Each part is compiled from the game's rules, so the whole game may be far too large to load.
`depth_limit.py` joins the parts through the players' ranges.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxcfr.compiler.decisions import Floats, Ints
from jaxcfr.compiler.public_tree import PublicTree, public_layout, walk_public
from jaxcfr.compiler.states import (
    CHANCE,
    TERMINAL,
    PublicState,
    StateFunctions,
    name_of,
    python_rules,
)
from jaxcfr.game import Game, compiled_game
from jaxcfr.holdem.cards import compatible
from jaxcfr.holdem.compiler import spot_layout
from jaxcfr.holdem.memory import check_memory
from jaxcfr.holdem.outline import SpotOutline, is_spot, spot_decisions
from jaxcfr.holdem.spot import Spot
from jaxcfr.holdem.streets import Street, betting_tree, list_boards, streets_from
from jaxcfr.holdem.structure import SpotStructure, stakes
from jaxcfr.sources import GameLike, game_source
from jaxcfr.utils.defaults import MAX_HISTORIES

_NOTE = (
    "best responses change only the play above the depth limit, and take the leaves' values "
    "at this policy's ranges as fixed"
)


# Says whether a public state, of the game's own type, is a leaf.
LeafTest: TypeAlias = Callable[[Any], bool]


class Cut(NamedTuple):
    """A game in parts. Every part has a slot for each of its sequences."""

    lines: tuple[str, ...]  # [leaf]: the play that leads there
    states: tuple[PublicState | Spot, ...]  # [leaf]
    trunk: Game  # whose leaves pay nothing
    sequences: Ints  # [leaf, player]: their last sequence before it
    # [first player's hand, second's]: the probability of the deal and of the public chance so far.
    # It has a first axis of leaves only if they differ in that.
    chance: Floats
    below: Callable[[int], Game]  # the game after a leaf, with its chance scaled to sum to 1


def cut_game(game: GameLike, at: LeafTest | None) -> Cut:
    """Find the game's rules and cut them. The arguments are those of `depth_limit`."""
    if not (at is None or callable(at)):
        raise ValueError(f"at must be a function of a public state, not {at!r}")
    if not isinstance(game, Game):
        name, rules, _ = game_source(game)
    elif game.buckets is not None:
        raise ValueError("a depth limit would lose the buckets: give the game without them")
    else:
        outline = game.outline
        name, rules = game.name, outline.structure.spot if is_spot(outline) else outline.rules
    if isinstance(rules, Spot):
        if at is not None or rules.locks:
            raise ValueError("a spot is cut after its first street: it takes no `at`, and no locks")
        return _cut_spot(rules, name if isinstance(game, Game) else rules.name or "the spot")
    if not hasattr(rules, "pair_weights"):
        raise ValueError(
            "a depth limit needs a hold'em spot, or a public tree with private hands such as "
            f"leduc, with the payoffs that it was stated with; {name} is neither"
        )
    return _cut_public_tree(rules, name, at)


def _cut_public_tree(root: PublicState, name: str, at: LeafTest | None) -> Cut:
    """Walk the rules again, ending the game at the leaves, and starting it there."""

    def is_leaf(state: PublicState, has_decided: bool) -> bool:
        return (has_decided and state.player() == CHANCE) if at is None else at(state)

    ends: list[_LimitedState] = []
    rules = python_rules(root)
    limited = _LimitedState(root, rules, root.pair_weights(), is_leaf)
    tree = walk_public(limited, f"the trunk of {name}", MAX_HISTORIES, ends.append)
    is_cut = np.array([end.state.player() != TERMINAL for end in ends])
    # A state that chance never leads to has no deal to start a subgame from, and is no leaf.
    rows = np.flatnonzero(is_cut & (tree.pool.max(axis=(1, 2))[tree.chance] > 0))
    if not len(rows) or not any(own.infosets for own in tree.players):
        raise ValueError(
            f"this limit gives {name} no {'decision' if len(rows) else 'leaf'}: "
            "give an `at` that is true at some states that follow a decision"
        )
    leaves, kinds = [ends[row] for row in rows], tree.chance[rows]
    parts: dict[tuple[int, str], str] = {}  # the part of the game that has each player's infoset

    def compiled(part: PublicTree) -> Game:
        # Where a move is hidden, a limit may split an infoset, whose halves would play apart.
        for player, decisions in enumerate(part.players):
            for infoset in decisions.infosets:
                if (other := parts.setdefault((player, infoset), part.name)) != part.name:
                    raise ValueError(
                        f"the subgames are not closed: player {player}'s infoset {infoset!r} is in "
                        f"both {other} and {part.name}. Set the limit where both know the play"
                    )
        return compiled_game(part, public_layout(part, complete=True))

    @functools.cache
    def below(leaf: int) -> Game:
        start = _LimitedState(leaves[leaf].state, rules, tree.pool[kinds[leaf]])
        return compiled(walk_public(start, f"{name} after {leaves[leaf].line}", MAX_HISTORIES))

    caveat = "; ".join(filter(None, (getattr(root, "note", ""), _NOTE)))
    return Cut(
        tuple(leaf.line for leaf in leaves),
        tuple(leaf.state for leaf in leaves),
        compiled(dataclasses.replace(tree, caveat=caveat)),
        tree.sequences[rows],
        tree.pool[kinds if np.ptp(kinds) else kinds[0]],
        below,
    )


class _LimitedState(NamedTuple):
    """A `PublicState` in a part of a game, which has a deal of its own and may end at leaves."""

    state: Any
    rules: StateFunctions  # the whole game's
    deal: Any  # [first player's hand, second's]
    is_leaf: Callable[[Any, bool], bool] = lambda state, has_decided: False
    line: str = ""
    has_decided: bool = False

    @property
    def num_players(self) -> int:
        return self.rules.num_players

    @property
    def hands(self) -> Any:
        return self.rules.root.hands

    def pair_weights(self) -> Any:
        return self.deal

    def player(self) -> int:
        mover: int = self.state.player()
        return (
            TERMINAL if mover == TERMINAL or self.is_leaf(self.state, self.has_decided) else mover
        )

    def chance_outcomes(self) -> Any:
        return self.rules.chance_outcomes(self.state)

    def actions(self, player: int) -> Any:
        return self.state.actions(player)

    def infoset(self, player: int) -> Any:
        return self.state.infoset(player)

    def child(self, action: Any) -> _LimitedState:
        return self._replace(
            state=self.rules.child(self.state, action),
            line=f"{self.line} {name_of(action)}".lstrip(),
            has_decided=self.has_decided or self.state.player() != CHANCE,
        )

    def payoffs(self) -> Any:
        return self.state.payoffs() if self.state.player() == TERMINAL else (0, 0)

    def __repr__(self) -> str:
        return repr(self.state)


def _cut_spot(spot: Spot, name: str) -> Cut:
    """The trunk is the first street. A subgame's first street is just the deal at its leaf."""
    first = betting_tree(spot)[0]
    structure, trunk = _spot_part(spot, [first], f"the trunk of {name}", _NOTE)
    if not (rows := structure.streets[0].where("deal")):
        raise ValueError(f"{name} has no street after its first, so a depth limit gives it no leaf")
    leaves, (oop, ip) = [first.nodes[row] for row in rows], structure.ranges
    pairs = oop.padded(ip.padded(compatible(oop.hands, ip.hands)).T).T

    @functools.cache
    def below(leaf: int) -> Game:
        streets = streets_from(spot, 0, leaves[leaf], 0)
        return _spot_part(spot, streets, f"{name} after {' '.join(leaves[leaf].line)}")[1]

    return Cut(
        tuple(" ".join(leaf.line) for leaf in leaves),
        tuple(
            dataclasses.replace(spot, pot=spot.pot + sum(x.paid), stack=spot.stack - x.paid[0])
            for x in leaves
        ),
        trunk,
        structure.streets[0].before[rows],
        stakes(structure)[0].chance * np.outer(oop.weights, ip.weights) * pairs,
        below,
    )


def _spot_part(
    spot: Spot, streets: list[Street], name: str, caveat: str = ""
) -> tuple[SpotStructure, Game]:
    """Compile some betting from the spot's first street on. It merges no suits."""
    boards = list_boards(spot, np.zeros(1, int))
    structure = SpotStructure(spot, streets=list(zip(streets, boards, strict=False)))
    outline = SpotOutline(
        name=name,
        fits_float64=check_memory(structure) >= 2,
        players=tuple(spot_decisions(structure, player, {}) for player in (0, 1)),
        histories=structure.num_nodes,
        num_action_ids=len(structure.action_ids),
        structure=structure,
        caveat=caveat,
    )
    return structure, compiled_game(outline, spot_layout(outline))
