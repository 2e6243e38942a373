"""A subgame of a hold'em spot, for re-solving.

Its gadget is laid out as a spot is, with a stage for each street from the line on, and the card
operator. The gadget's choices are put at the top of its first street, and an added operator pays
the terminals that they lead to.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from jaxcfr.compiler.decisions import Floats, Ints, RangeDecisions
from jaxcfr.compiler.expansion import PublicTerminal
from jaxcfr.compiler.layout import Layout
from jaxcfr.game import Game, compiled_game
from jaxcfr.holdem.cards import HANDS, compatible, hand_index, hand_name
from jaxcfr.holdem.compiler import spot_layout
from jaxcfr.holdem.memory import check_memory
from jaxcfr.holdem.notation import parse_line
from jaxcfr.holdem.outline import SpotOutline, spot_decisions
from jaxcfr.holdem.streets import BettingNode, Board, Street, streets_from
from jaxcfr.holdem.structure import Range, SpotStructure, Step, board_copies, stakes
from jaxcfr.kernels.operators import Operator, nonzero_entries
from jaxcfr.kernels.stages import with_operators
from jaxcfr.kernels.sums import Data, take, total
from jaxcfr.kernels.xla import materialise
from jaxcfr.subgames.gadgets import ENTER, AddedTerminals, Augmentation, Subgame
from jaxcfr.subgames.tree_subgames import SubgameName

# A hand that can meet less than this share of the player's range counts as unreached. The card
# operator subtracts the blocked hands from the whole range, so it would give only rounding noise.
_LEAST_MET = 1e-9


class SpotSubgame(Subgame):
    """All that follows a line, which is its one entry. It keeps the spot's hands and boards."""

    def __init__(
        self, outline: SpotOutline, blueprint: Sequence[Any], subgame: SubgameName, player: int
    ) -> None:
        if not isinstance(subgame, str):
            raise ValueError(
                "name a subgame of a hold'em spot by its line, such as 'check check 7d'"
            )
        self.outline, self.player, structure = outline, player, outline.structure
        line = structure.locate(words := parse_line(subgame), may_end_at_deal=True)
        self.start, (self.streets, self.rows) = line.end, _below(structure, line.end)
        self.spot = structure.spot
        self.entries = [" ".join(("", *words))]
        street, number, _ = line.end
        board = structure.streets[street].boards[number]

        own_reach, self.weights, images = [], [], []  # each per player [hand]
        for p, (hands, decisions) in enumerate(zip(structure.ranges, outline.players, strict=True)):
            taken = [structure.rows(s)[a] for s, a in line.steps if structure.node(s).player == p]
            # Merged boards need hands that differ only by merged suits to have the very same bits,
            # so each hand takes the numbers of the first of its images.
            images.append(hands.orbits([board], structure.num_symmetries)[0, 0])
            own_reach.append(decisions.obeying(blueprint[p], taken).prod(axis=0)[images[p]])
            self.weights.append(hands.weights * hands.live([board])[0])
        self.weights[player] = own = self.weights[player] * own_reach[player]
        self.opponent_reach = own_reach[1 - player][None]
        self.is_reached = np.broadcast_to(own > 0, (len(self.rows[player]), len(own)))

        ours, theirs = structure.ranges[player], structure.ranges[1 - player]
        # [opponent's hand]: the weight of the player's hands that share no card with it.
        met = theirs.padded(own[: len(ours.hands)] @ compatible(ours.hands, theirs.hands))
        met = np.where(met > _LEAST_MET * own.sum(), met, 0)[images[1 - player]]
        chance = stakes(structure)[street].chance * board_copies(structure)[street][number]
        self.reach = (chance * self.weights[1 - player] * met)[None]
        # The line's board may be merged into one with other suits. Hands get the line's own.
        as_named = np.argsort(line.relabel)[HANDS[theirs.hands]]
        self.hands = [hand_name(hand) for hand in hand_index(*as_named.T).tolist()]

    @property
    def lengths(self) -> list[int]:
        return [
            sum(len(n.actions) * len(b) for s, b in self.streets for n in s.nodes if n.player == p)
            for p in (0, 1)
        ]

    def resized(self, sizes: dict[str, Any]) -> SpotSubgame:
        if any(self._locks(player, 0) for player in (0, 1)):
            raise ValueError("the subgame has locks, which would not fit other bet sizes")
        nodes = self.outline.structure.streets[self.start.street].nodes
        root, new = nodes[self.start.node], copy.copy(self)
        new.spot = dataclasses.replace(self.spot, **sizes)
        streets = streets_from(new.spot, self.start.street, root, nodes[root.entry].paid[0])
        new.streets = [(street, old[1]) for street, old in zip(streets, self.streets, strict=True)]
        return new

    def _locks(self, player: int, first: int) -> dict[int, Floats]:
        """The locks inside, where the subgame's sequences are numbered from `first`."""
        decisions, rows = self.outline.players[player], self.rows[player]
        assert isinstance(decisions, RangeDecisions)
        locked = np.flatnonzero(np.isin(rows, list(decisions.locks))).tolist()
        return {first + place: decisions.locks[rows[place]] for place in locked}

    def build(self, added: Augmentation, name: str) -> Game:
        whole, opponent = self.outline.structure, 1 - self.player
        weights = list(self.weights)
        weights[opponent] = weights[opponent] * added.scale[0] * (self.reach[0] > 0)
        ranges = [Range(r.hands, w / w.max()) for r, w in zip(whole.ranges, weights, strict=True)]
        (first, boards), *later = self.streets
        streets = [(self._augmented(first, added), boards), *later]
        mass = float((self.reach * added.scale).sum())
        structure = SpotStructure(self.spot, ranges, streets, mass)
        # A subgame with the spot's own sizes fits wherever the spot did.
        is_resized = self.spot is not whole.spot
        fits = check_memory(structure) >= 2 if is_resized else self.outline.fits_float64
        players = []
        for p, length in enumerate(self.lengths):
            locks = self._locks(p, first=structure.sequences[p][-1].max() + 1 - length)
            players.append(spot_decisions(structure, p, locks))
        outline = GadgetOutline(
            name=name,
            players=tuple(players),
            histories=structure.num_nodes,
            num_action_ids=len(structure.action_ids),
            structure=structure,
            fits_float64=fits,
            player=self.player,
            terminals=added.terminals,
        )
        return compiled_game(outline, _gadget_layout(outline))

    def _augmented(self, street: Street, added: Augmentation) -> Street:
        """The street with the opponent's choice at its root, and beside that any of the player's.

        The nodes are those choices, then a terminal for each of their actions that does not enter,
        and then the street's own.
        """
        choices = [(1 - self.player, actions) for _, actions in added.opponent]
        choices += [(self.player, actions) for _, actions in added.own]
        root = street.nodes[0]
        # The card operator pays nothing at a fold by nobody. Only pruning reads its stake, as a
        # bound on the payoffs.
        most = math.ceil(np.abs(added.terminals.won).max(initial=0))
        terminal = BettingNode("fold", -1, (most, most), (), (), (), 0)
        count = sum(action != ENTER for _, actions in choices for action in actions)
        numbers, shift = itertools.count(len(choices)), len(choices) + count
        nodes = [
            root._replace(
                kind="decision",
                player=player,
                actions=actions,
                children=tuple(shift if a == ENTER else next(numbers) for a in actions),
                line=("level",) if player == self.player else (),
            )
            for player, actions in choices
        ]
        nodes += [terminal] * count
        for node in street.nodes:
            children = tuple(child + shift for child in node.children)
            line = ENTER, *node.line[len(root.line) :]
            nodes.append(node._replace(children=children, line=line))
        return Street(nodes, [0])


def _below(
    structure: SpotStructure, at: Step
) -> tuple[list[tuple[Street, list[Board]]], list[Ints]]:
    """The streets and boards from a node on, and each player's sequences there."""
    streets, rows = [], [[np.zeros(0, int)], [np.zeros(0, int)]]
    roots, boards, parents = [at.node], [at.board], [-1]
    # In each street, `roots` are the nodes where the subgame enters it, `boards` those that it has,
    # and `parents` their places among the boards of the street before.
    for index, street in enumerate(structure.streets[at.street :], at.street):
        kept = list(roots)
        for node in kept:  # breadth first, so the order stays
            kept += street.nodes[node].children
        number = {node: i for i, node in enumerate(kept)}
        entry = {street.nodes[root].entry: i for i, root in enumerate(roots)}
        inside = [street.nodes[i] for i in kept]
        nodes = [
            node._replace(children=tuple(number[c] for c in node.children), entry=entry[node.entry])
            for node in inside
        ]
        dealt = [street.boards[b]._replace(parent=p) for b, p in zip(boards, parents, strict=True)]
        streets.append((Street(nodes, list(range(len(roots)))), dealt))
        for p in (0, 1):
            moves = [child for node in inside if node.player == p for child in node.children]
            sequences = structure.sequences[p][index][boards]
            rows[p].append(sequences[:, street.before[moves, p]].ravel())

        roots = [i for i, node in enumerate(street.where("deal")) if node in number]
        if not roots:
            break
        place = {board: i for i, board in enumerate(boards)}
        following = structure.streets[index + 1].boards
        boards = [i for i, board in enumerate(following) if board.parent in place]
        parents = [place[following[i].parent] for i in boards]
    return streets, [np.concatenate(own) for own in rows]


class AddedTerminalOperator(Operator):
    """A few terminals, where chance and the payoff are each a product of one factor per hand.

    So no matrix of hands by hands is needed. The cards of the two hands do not block each other.
    """

    sources: Data  # [terminal]: the other player's slot
    slots: Data  # [terminal, slot]: True at the player's
    chance: tuple[Data, Data]  # [terminal, hand] and [terminal, other's hand]
    amounts: tuple[Data, Data]  # likewise

    def apply(self, plans: Sequence[jax.Array], player: int, board: jax.Array | None) -> jax.Array:
        own, other = (
            jnp.asarray(chance, plans[player].dtype) * jnp.asarray(amounts, plans[player].dtype)
            for chance, amounts in zip(self.chance, self.amounts, strict=True)
        )
        met = materialise(jnp.sum(take(plans[1 - player], self.sources) * other, axis=1))
        return total(jnp.where(self.slots[..., None], (met[:, None] * own)[:, None], 0))

    def paying_one(self) -> Operator:
        return dataclasses.replace(self, amounts=jax.tree.map(lambda x: 0 * x + 1, self.amounts))

    def counting(self) -> Operator:
        return nonzero_entries(self.paying_one())


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class GadgetOutline(SpotOutline):
    """The outline of a hold'em gadget, which counts the added terminals beside the spot's."""

    player: int
    terminals: AddedTerminals

    def added_terminals(self) -> Iterator[tuple[tuple[int, int], Floats, Floats, Floats]]:
        """Each one's sequences, chance by own hand and by the opponent's, and what that wins."""
        own = self.structure.ranges[self.player].weights > 0
        for opponent, sequence, chance, won in zip(*self.terminals, strict=True):
            ends = (opponent, sequence) if self.player else (sequence, opponent)
            yield ends, own / own.sum(), chance, won

    def _terminals(self) -> Iterator[PublicTerminal]:
        yield from super()._terminals()
        first, second = (len(hands.hands) for hands in self.structure.ranges)
        for ends, own, chance, won in self.added_terminals():
            both = np.broadcast_arrays(np.outer(own, chance), won)
            pairs, gain = ((x.T if self.player else x)[:first, :second] for x in both)
            yield PublicTerminal(ends, pairs, (gain, -gain) if self.player else (-gain, gain))

    @functools.cached_property
    def payoff_checksums(self) -> list[float]:
        *spot, scale = super().payoff_checksums
        won = self.terminals.won / max(np.abs(self.terminals.won).max(initial=0), 1)
        arrays = [*(hands.weights for hands in self.structure.ranges), won.ravel()]
        random = np.random.RandomState(0)
        return [*spot, *(float(x @ random.rand(len(x))) / max(len(x), 1) for x in arrays), scale]

    def history_rules(self, layout: Layout) -> NoReturn:
        raise ValueError(f"{self.name} cannot be played out: it has only a sequence form")

    def defaults(self, target: float | None) -> tuple[str, str]:
        algorithm, dtype = super().defaults(target)
        # Where the player claims a level, the errors of all hands add up.
        return algorithm, "float64" if self.terminals.own.any() and self.fits_float64 else dtype


def _gadget_layout(outline: GadgetOutline) -> Layout:
    """The layout of a spot, with the added terminals' operator in its first stage."""
    layout, added = spot_layout(outline), list(outline.added_terminals())
    if not added:
        return layout
    ends, own, chance, won = map(np.array, zip(*added, strict=True))
    slots = [numbering.slot[ends[:, p]] for p, numbering in enumerate(layout.numberings)]
    (first, *later), operators = layout.stages, []
    for player, stage in enumerate(first.players):
        is_opponent = player != outline.player
        terminals = AddedTerminalOperator(
            sources=slots[1 - player],
            slots=slots[player][:, None] == np.arange(stage.treeplex.num_slots),
            chance=(chance, own) if is_opponent else (own, chance),
            amounts=(won, np.ones_like(own)) if is_opponent else (np.ones_like(own), -won),
        )
        operators.append(stage.operator + terminals)
    return layout._replace(stages=(*with_operators([first], [operators]), *later))
