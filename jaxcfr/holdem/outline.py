"""`compile_spot`, and what the host knows of the spot afterwards: its `Outline`.

A spot never lists its terminals, unless `expanded` is asked for. So its outline answers from the
`SpotStructure`, and also knows what merged suits forbid.
"""

from __future__ import annotations

import dataclasses
import functools
import math
import zlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from jaxcfr.compiler.decisions import Floats, Ints, RangeDecisions
from jaxcfr.compiler.expansion import PublicTerminal, expand
from jaxcfr.compiler.history_rules import CompiledRules
from jaxcfr.compiler.layout import Layout
from jaxcfr.compiler.outline import Outline, Tree
from jaxcfr.holdem import transfer
from jaxcfr.holdem.cards import board_name, card_name, compatible, hand_name, lead
from jaxcfr.holdem.compiler import spot_layout
from jaxcfr.holdem.history_rules import SpotRules, public_histories
from jaxcfr.holdem.memory import check_memory
from jaxcfr.holdem.spot import Spot
from jaxcfr.holdem.structure import SpotStructure, stakes
from jaxcfr.utils.defaults import HOLDEM_ALGORITHM

# The least target, as a share of the pot, for float32 by default. It levels off near 1e-6.
_FLOAT32_TARGET = 2e-5

# One player's locked sequences: the probability by hand, or -1 where the hand is free.
Locks: TypeAlias = dict[int, Floats]


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class SpotOutline(Outline):
    """A spot, or a part of one such as a re-solving gadget."""

    structure: SpotStructure
    fits_float64: bool  # whether the memory is enough for a solve in float64

    @functools.cached_property
    def expanded(self) -> Tree:
        if self.structure.num_symmetries > 1 or self.structure.spot.locks:
            raise ValueError(
                "this needs every terminal history, so the spot must have no locks "
                "and no merged suits (set isomorphism to false)"
            )
        streets = self.structure.streets
        count = sum(len(s.boards) * len(s.where("fold") + s.where("showdown")) for s in streets)
        return expand(self, self._terminals, count)

    def _terminals(self) -> Iterator[PublicTerminal]:
        """Each fold and showdown on each board, with chance and payoffs by pair of hands."""
        structure = self.structure
        first, second = structure.ranges
        pairs = compatible(first.hands, second.hands)
        streets = structure.streets, stakes(structure), *structure.sequences
        for street, stake, *sequences in zip(*streets, strict=True):
            for board, ours, theirs in zip(street.boards, *sequences, strict=True):
                a, b = ((r.weights * r.live([board])[0])[: len(r.hands)] for r in structure.ranges)
                chance = stake.chance * np.outer(a, b) * pairs
                edge = lead(board.cards, first.hands, second.hands) / stake.runouts
                for nodes, share in ((street.folds, np.ones(())), (street.where("showdown"), edge)):
                    for node in nodes:
                        x, y = street.before[node]
                        won = stake.amounts[node] * share
                        yield PublicTerminal((ours[x], theirs[y]), chance, (won, -won))

    @property
    def is_constant_sum(self) -> bool:
        return True

    @property
    def payoff_sizes(self) -> Floats:
        return np.abs(stakes(self.structure)[-1].amounts)

    @functools.cached_property
    def payoff_checksums(self) -> list[float]:
        # Checkpoints hold these, and their reader relies on the order.
        spot = self.structure.spot
        factors = np.random.RandomState(0).uniform(0.5, 1.5, 1326)
        locks = math.fsum(
            zlib.crc32(" ".join((*line, action)).encode())
            / 2**32
            * float((row + 1) @ factors)
            / 1326
            for line, lock in spot.parsed_locks.items()
            for action, row in ((a, np.nan_to_num(row, nan=-1)) for a, row in lock.actions.items())
        )
        ranges = [float(weights @ factors / weights.sum()) for weights in spot.weights]
        return [*sorted(spot.cards), spot.pot, spot.stack, *ranges, locks, 100.0]

    @property
    def pot(self) -> float:
        return self.structure.spot.pot

    @property
    def note(self) -> str:
        locks = "best responses obey the locks too" if self.structure.spot.locks else ""
        return "; ".join(filter(None, (self.caveat, locks)))

    def defaults(self, target: float | None) -> tuple[str, str]:
        coarse = target is None or target >= _FLOAT32_TARGET * self.pot
        return HOLDEM_ALGORITHM, "float32" if coarse else "float64"

    def check_dtype(self, dtype: str) -> None:
        if dtype == "float64" and not self.fits_float64:
            raise ValueError(
                f"{self.name} fits the memory in float32 but not in float64: "
                f"use fewer bet sizes, or float32 with a target of at least {_FLOAT32_TARGET:.3%}"
            )

    @functools.cached_property
    def ordered_digest(self) -> str:
        return f"{super().ordered_digest} {self.structure.spot.cards} {self.structure.symmetries}"

    def payoff_extremes(self, player: int) -> tuple[Ints, Floats, Floats]:
        ends, amounts, structure = [], [], self.structure
        streets = structure.streets, stakes(structure), structure.sequences[player]
        for street, stake, rows in zip(*streets, strict=True):
            nodes = street.where("fold") + street.where("showdown")
            ends.append(rows[:, street.before[nodes, player]].ravel())
            amounts.append(np.tile(np.abs(stake.amounts[nodes]), len(rows)))
        return np.concatenate(ends), -np.concatenate(amounts), np.concatenate(amounts)

    def history_rules(self, layout: Layout) -> CompiledRules:
        return SpotRules.of(self, self.structure, layout)

    def check_new_operators(self) -> None:
        if self.structure.num_symmetries > 1:
            raise ValueError(
                f"new operators could tell apart the suits that {self.name} merges: "
                "set isomorphism to false"
            )

    def check_policy(self, probabilities: Sequence[Floats]) -> None:
        if not transfer.is_symmetric(self.structure, probabilities, transfer.FLOAT32_ROUNDING):
            raise ValueError(
                f"the policy tells apart suits that {self.name} merges: "
                "state the policy for a spot with isomorphism set to false"
            )


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class WholeSpotOutline(SpotOutline):
    """A spot from its first decision on. It takes a policy for any spot with its board and tree."""

    max_bytes: float | None = None  # the user's limit on memory
    # Set where the outline only describes a policy from a dict or a file. Its boards may not say
    # which swaps of suits merged them, and these are the structures that it could have.
    candidates: Sequence[SpotStructure] = ()

    def check_dtype(self, dtype: str) -> None:
        if not self.fits_float64:  # a spot that was loaded for buckets may not fit at all
            check_memory(self.structure, self.max_bytes)
        super().check_dtype(dtype)

    def stated_on(
        self, candidates: Sequence[SpotStructure], locks: Sequence[Locks] = ({}, {})
    ) -> WholeSpotOutline:
        """The spot as a policy from outside states it: with other boards, hands or locks."""
        fields = _structure_fields(candidates[0], locks)
        return dataclasses.replace(self, **fields, candidates=candidates)

    def merged_by(self, symmetries: Ints) -> WholeSpotOutline:
        """The same spot, with its boards merged by another group of relabellings."""
        structure = self.structure.merged_by(symmetries)
        return dataclasses.replace(self, **_structure_fields(structure, _locks(structure)))

    @property
    def symmetries(self) -> Ints:
        return self.structure.symmetries

    def unmerged(self, symmetries: Ints) -> tuple[Outline, Layout]:
        outline = self.merged_by(symmetries)
        try:
            fits = check_memory(outline.structure, self.max_bytes) >= 2
        except ValueError as error:
            raise ValueError(
                f"the policy tells apart suits that {self.name} merges, "
                f"and with those apart {error}"
            ) from None
        return dataclasses.replace(outline, fits_float64=fits), spot_layout(outline)

    def form_named(self, infosets: Sequence[Collection[str]]) -> Outline:
        candidates = transfer.named_structures(self.structure, infosets)
        if candidates[0] is self.structure:
            return dataclasses.replace(self, candidates=candidates)
        return self.stated_on(candidates)

    def is_form_of(self, other: Outline) -> bool:
        return is_spot(other) and transfer.has_same_tree(self.structure, other.structure)

    def fit_policy(
        self, stated: Outline, probabilities: Sequence[Floats]
    ) -> tuple[Ints, tuple[Floats, ...]]:
        assert is_spot(stated)
        return transfer.fit(self, stated.candidates or [stated.structure], probabilities)


def is_spot(outline: Outline) -> TypeGuard[WholeSpotOutline]:
    """Whether it is a whole spot, and not another game or a re-solving gadget."""
    return isinstance(outline, WholeSpotOutline)


def compile_spot(
    spot: Spot, max_bytes: float | None, with_state: bool = True
) -> tuple[Outline, Layout]:
    """Compile a spot, unless it needs more than `max_bytes` (by default, the machine's memory)."""
    structure = SpotStructure(spot)
    outline = WholeSpotOutline(
        name=spot.name or f"hold'em on {board_name(spot.cards)}",
        num_action_ids=len(structure.action_ids),
        fits_float64=check_memory(structure, max_bytes, with_state) >= 2,
        max_bytes=max_bytes,
        **_structure_fields(structure, _locks(structure)),
    )
    return outline, spot_layout(outline)


def _structure_fields(structure: SpotStructure, locks: Sequence[Locks]) -> dict[str, Any]:
    """The fields of an outline that follow from its boards and hands."""
    return {
        "players": tuple(spot_decisions(structure, player, locks[player]) for player in (0, 1)),
        "histories": structure.num_nodes,
        "list_histories": functools.partial(public_histories, structure),
        "structure": structure,
    }


def _locks(structure: SpotStructure) -> list[Locks]:
    """The spot's locks, by each player's sequences. An action that a lock leaves out has 0."""
    locks: list[Locks] = [{}, {}]
    for words, (lock, _, _) in structure.spot.parsed_locks.items():
        node = structure.node(end := structure.locate(words).end)
        hands = structure.ranges[node.player]
        unnamed = 0 * next(iter(lock.values()))
        for action, sequence in zip(node.actions, structure.rows(end).tolist(), strict=True):
            row = np.nan_to_num(lock.get(action, unnamed), nan=-1)[hands.hands]
            locks[node.player][sequence] = hands.padded(row, -1)
    return locks


def spot_decisions(structure: SpotStructure, player: int, locks: Locks) -> RangeDecisions:
    """The player's decisions on every board, each named by its line of play."""
    hands = structure.ranges[player]
    infosets, actions, parents, ids, possible = [], [], [], [np.array([-1])], []
    lines = [[""]]  # for each board of the street before, the line to each deal
    for street, sequences in zip(structure.streets, structure.sequences[player], strict=True):
        local = street.players[player]
        entries = [node.entry for node in street.nodes if node[:2] == ("decision", player)]
        deals = [street.nodes[node] for node in street.where("deal")]
        exits = [(node.entry, "".join(f" {action}" for action in node.line)) for node in deals]
        following = []
        for board in street.boards:
            card = f" / {card_name(board.cards[-1])}" if board.parent >= 0 else ""
            starts = [line + card for line in lines[board.parent]]
            infosets += [starts[e] + rest for e, rest in zip(entries, local.infosets, strict=True)]
            following.append([starts[entry] + rest for entry, rest in exits])
        lines = following
        actions += local.actions * len(street.boards)
        parents.append(sequences[:, local.parent].ravel())
        ids.append(np.tile(local.action_id[local.num_entries :], len(street.boards)))
        possible.append(np.repeat(hands.live(street.boards), len(entries), axis=0))
    return RangeDecisions(
        infosets,
        actions,
        np.concatenate(parents),
        np.concatenate(ids),
        hands=tuple(map(hand_name, hands.hands.tolist())),
        possible=np.concatenate(possible),
        locks=locks,
    )
