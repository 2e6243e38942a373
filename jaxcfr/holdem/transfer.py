"""Carry a policy between spots with one board and betting tree, whatever suits each merges.

A policy is stated on a `SpotStructure`: its arrays have those boards and hands, and a board that
was merged away plays as the one that stands for it, with the suits swapped.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from jaxcfr.compiler.decisions import Floats, Ints
from jaxcfr.holdem.cards import HANDS, board_name, card_name, hand_index, hand_name
from jaxcfr.holdem.notation import PLAYERS
from jaxcfr.holdem.streets import HAND_IMAGES, RELABELLINGS, list_boards, symmetry_groups
from jaxcfr.holdem.structure import SpotStructure, board_copies, padded_ranges

if TYPE_CHECKING:
    from jaxcfr.holdem.outline import WholeSpotOutline

# The most that two probabilities may differ by rounding alone, in each precision.
FLOAT32_ROUNDING = 1e-6
_ROUNDING = 1e-14
_NO_MERGING = np.zeros(1, int)


def has_same_tree(ours: SpotStructure, theirs: SpotStructure) -> bool:
    """Whether two spots have the same board, and the same actions everywhere."""

    def tree(structure: SpotStructure) -> object:
        return [[(node.kind, node.actions) for node in s.nodes] for s in structure.streets]

    same_board = set(ours.spot.cards) == set(theirs.spot.cards)
    return ours is theirs or (same_board and tree(ours) == tree(theirs))


def fit(
    target: WholeSpotOutline, sources: Sequence[SpotStructure], probabilities: Sequence[Floats]
) -> tuple[Ints, tuple[Floats, ...]]:
    """Make the same play in the target as a policy does in its own spot, but for the locks.

    Args:
        target: the spot to play in.
        sources: the structures that it may be stated on. They differ only in how they swap suits.
        probabilities: each player's `[sequence, hand]` array on them.

    Returns:
        The target's symmetries, or fewer if the policy tells some suits apart, and each player's
        probabilities in the target when it is merged by those.
    """
    # Play before any card is dealt shows which swaps the policy's own spot had.
    fitting = (
        structure
        for structure in sources
        if next(_asymmetries(structure, probabilities))[0] <= FLOAT32_ROUNDING
    )
    source = next(fitting, sources[0])
    kept = source.symmetries
    if not is_symmetric(source, probabilities):
        _check_meaning(source, probabilities)
        kept = _NO_MERGING
    common = np.intersect1d(kept, target.structure.symmetries)
    if len(common) == target.structure.num_symmetries:
        return common, _carried(source, probabilities, target)
    # The policy's spot merged less than the target does, but the play may be symmetric anyway. It
    # is if merging it and spreading it out again changes nothing.
    finer = target.merged_by(common)
    spread = _carried(source, probabilities, finer)
    merged = _carried(finer.structure, spread, target)
    if is_symmetric(target.structure, merged):
        again = _carried(target.structure, merged, finer)
        if all(np.abs(x - y).max() <= _ROUNDING for x, y in zip(again, spread, strict=True)):
            return target.symmetries, merged
    return common, spread


def mergings(
    structure: SpotStructure, hands: Sequence[Iterable[str]] = ((), ())
) -> list[list[SpotStructure]]:
    """The spot with its suits merged in every way, from the fewest boards up.

    Ways that list the same boards are in one list, with the structure's own first.

    Args:
        structure: gives the board and the betting.
        hands: each player's, by name; where there are none, the structure's own.
    """
    dealt = np.flatnonzero(~np.isin(HANDS, structure.spot.cards).any(axis=1))
    numbers = {hand_name(hand): hand for hand in dealt.tolist()}
    held = np.zeros((2, len(HANDS)))
    for row, own, names in zip(held, structure.ranges, hands, strict=True):
        row[[numbers[name] for name in names if name in numbers] or own.hands] = 1
    same_hands = np.array_equal(held, np.sign(structure.spot.weights))
    ranges = None if same_hands else padded_ranges(list(held), structure.streets)

    ways: dict[tuple[tuple[int, ...], ...], list[SpotStructure]] = {}
    for group in symmetry_groups(structure.spot):
        if (held[:, HAND_IMAGES[group]] == held[:, None]).all():
            is_own = np.array_equal(group, structure.symmetries)
            rivers = tuple(board.cards for board in list_boards(structure.spot, group)[-1])
            alike = ways.setdefault(rivers, [])
            way = structure if is_own and same_hands else structure.merged_by(group, ranges)
            alike.insert(0 if is_own else len(alike), way)
    return [ways[boards] for boards in sorted(ways, key=len)]


def named_structures(
    structure: SpotStructure, infosets: Sequence[Collection[str]]
) -> list[SpotStructure]:
    """The structures that a policy may be stated on, judging by each player's infoset names."""
    # A name is a hand of four characters, and then a line in which each card follows a slash.
    lines = {name[4:] for names in infosets for name in names}
    named = {tuple(re.findall(r" / (\S+)", line)) for line in lines}
    ways = mergings(structure, [{name[:4] for name in names} for names in infosets])
    # A name that fits no way is reported against the way that fits the most.
    return max(ways, key=lambda way: len(named.intersection(_dealt_cards(way[0]))))


def _dealt_cards(structure: SpotStructure) -> Iterator[tuple[str, ...]]:
    """For each board, the names of the cards that were dealt after the spot's own."""
    for street in structure.streets:
        for board in street.boards:
            yield tuple(map(card_name, board.cards[len(structure.spot.cards) :]))


def is_symmetric(
    structure: SpotStructure, probabilities: Sequence[Floats], tolerance: float = _ROUNDING
) -> bool:
    """Whether hands that differ only by merged suits play alike, on every board."""
    return all(gaps.max() <= tolerance for gaps in _asymmetries(structure, probabilities))


def _asymmetries(structure: SpotStructure, probabilities: Sequence[Floats]) -> Iterator[Floats]:
    """Per street `[board]`: the largest gap between the play of two hands that are merged there."""
    for index, street in enumerate(structure.streets):
        gaps = np.zeros(len(street.boards))
        for number, board in enumerate(street.boards):
            for player, hands in enumerate(structure.ranges if len(board.symmetries) > 1 else []):
                own = slice(street.players[player].num_entries, None)
                played = probabilities[player][structure.sequences[player][index][number, own]]
                stand_in = hands.orbits([board], structure.num_symmetries)[0, 0]
                gap = np.abs(played - played[:, stand_in])[:, hands.live([board])[0]]
                gaps[number] = gap.max(initial=gaps[number])
        yield gaps


def _check_meaning(structure: SpotStructure, probabilities: Sequence[Floats]) -> None:
    """Several swaps may lead to one board, and the policy must not tell them apart."""
    found = structure.streets, _asymmetries(structure, probabilities), board_copies(structure)
    for street, gaps, copies in zip(*found, strict=True):
        for board in np.flatnonzero((gaps > FLOAT32_ROUNDING) & (copies > 1))[:1]:
            cards = board_name(street.boards[board].cards)
            raise ValueError(
                f"the policy tells apart suits on {cards}, so it does not say how to play the "
                "boards that are merged with that one: list every board, as a policy for the spot "
                "with isomorphism set to false does"
            )


def _carried(
    source: SpotStructure, probabilities: Sequence[Floats], target: WholeSpotOutline
) -> tuple[Floats, ...]:
    """The play on the target's own boards, by the target's own hands."""
    structure, arrays = target.structure, []
    for player, (decisions, array) in enumerate(zip(target.players, probabilities, strict=True)):
        ours, theirs = structure.ranges[player], source.ranges[player]
        for hand in np.setdiff1d(ours.hands, theirs.hands)[:1].tolist():
            raise ValueError(
                f"the policy has no play for {hand_name(hand)}, "
                f"which {PLAYERS[player]} holds in {target.name}"
            )
        merges_alike = set(structure.symmetries) == set(source.symmetries)
        if len(ours.hands) < len(theirs.hands) or ours.size != theirs.size or not merges_alike:
            array = _moved(source, array, structure, player, decisions.uniform())
        arrays.append(decisions.normalise(array) if structure.spot.locks else array)
    return tuple(arrays)


def _moved(
    source: SpotStructure, array: Floats, structure: SpotStructure, player: int, moved: Floats
) -> Floats:
    """Fill `moved` with one player's array. Hands that a board blocks are left as they are."""
    ours, theirs = structure.ranges[player], source.ranges[player]
    places: list[tuple[int, Ints]] = [(0, RELABELLINGS[0])]  # the source's board, and the swap
    for index, street in enumerate(structure.streets):
        if index:
            places = [source.deal(index - 1, *places[b.parent], b.cards[-1]) for b in street.boards]
        own = slice(street.players[player].num_entries, None)
        rows, source_rows = (p.sequences[player][index][:, own] for p in (structure, source))
        for row, live, (board, relabel) in zip(rows, ours.live(street.boards), places, strict=True):
            columns = np.flatnonzero(live)
            images = theirs.column(hand_index(*relabel[HANDS[ours.hands[columns]]].T))
            moved[np.ix_(row, columns)] = array[np.ix_(source_rows[board], images)]
    return moved
