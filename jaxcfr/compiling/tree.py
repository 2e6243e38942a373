"""A game in sequence form on the host: every name and payoff, with nothing padded or dropped."""

import dataclasses
import functools
import hashlib
import json
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

Ints: TypeAlias = npt.NDArray[np.integer[Any]]
Floats: TypeAlias = npt.NDArray[np.floating[Any]]
Bools: TypeAlias = npt.NDArray[np.bool_]


@dataclasses.dataclass(frozen=True, eq=False)
class Decisions:
    """One player's infosets, each after its ancestors.

    Sequence 0 is the empty one; the actions of each infoset follow in order.
    """

    infosets: list[str]
    actions: list[tuple[str, ...]]  # the names of each infoset's actions
    parent: Ints  # [infoset]: the sequence that leads here
    action_id: Ints  # [sequence]: the action's column in a padded policy array

    @functools.cached_property
    def width(self) -> Ints:
        """`[infoset]`: the number of actions."""
        return np.fromiter(map(len, self.actions), np.int64, len(self.actions))

    @functools.cached_property
    def first(self) -> Ints:
        """`[infoset]`: the sequence of the first action."""
        return np.cumsum(np.append(1, self.width))[:-1]

    @functools.cached_property
    def owner(self) -> Ints:
        """`[sequence]`: the infoset where it ends, or -1 for the empty one."""
        return np.append(-1, np.repeat(np.arange(len(self.width)), self.width))

    @functools.cached_property
    def uniform(self) -> Floats:
        """`[sequence]`: the probability of its last action under uniform play."""
        return np.append(1.0, np.repeat(1 / self.width, self.width))

    @functools.cached_property
    def name_order(self) -> Ints:
        """The sequences with their infosets sorted by name, which is their order in files."""
        rank = np.argsort(sorted(range(len(self.infosets)), key=self.infosets.__getitem__))
        return np.argsort(np.append(-1, np.repeat(rank, self.width)), kind="stable")

    @property
    def num_sequences(self) -> int:
        return len(self.action_id)

    def infoset_sums(self, by_sequence: npt.NDArray[Any]) -> Floats:
        """Add a vector over each infoset's actions."""
        return np.add.reduceat(by_sequence, self.first)

    def normalise(self, weights: Floats) -> Floats:
        """Scale each infoset's weights to sum to 1, or make them uniform if all are 0."""
        mass = np.append(self.infoset_sums(weights), 0.0)[self.owner]
        probabilities = self.uniform.copy()
        np.divide(weights, mass, out=probabilities, where=mass > 0)
        return probabilities

    def describe(self, sequence: int) -> tuple[str, str]:
        """The infoset and action that end a non-empty sequence."""
        infoset = self.owner[sequence]
        return self.infosets[infoset], self.actions[infoset][sequence - self.first[infoset]]

    def by_name(self, by_sequence: npt.NDArray[Any]) -> dict[str, dict[str, Any]]:
        """A vector over sequences as infoset -> action -> number."""
        numbers = iter(by_sequence[1:].tolist())
        return {
            infoset: dict(zip(actions, numbers, strict=False))
            for infoset, actions in zip(self.infosets, self.actions, strict=True)
        }


@dataclasses.dataclass(frozen=True, eq=False)
class Tree:
    """Each player's decisions, and one row per terminal history."""

    name: str
    players: tuple[Decisions, ...]
    sequences: Ints  # [terminal, player]: each player's last sequence
    chance: Floats  # [terminal]: the product of chance's probabilities
    payoffs: Floats  # [terminal, player]
    histories: int
    num_action_ids: int
    openspiel: Any = None  # the `pyspiel.Game`, if the tree came from one

    def __post_init__(self) -> None:
        for terminal in np.flatnonzero(~np.isfinite(self.payoffs).all(axis=1))[:1].tolist():
            raise ValueError(
                f"payoffs must not be NaN or infinite, but are {self.payoffs[terminal].tolist()} "
                f"where the last (infoset, action) of each player is {self.last_moves(terminal)}"
            )

    def last_moves(self, terminal: int) -> list[tuple[str, str] | None]:
        """Each player's last infoset and action before a terminal, or None if they never moved."""
        return [
            decisions.describe(sequence) if sequence else None
            for decisions, sequence in zip(self.players, self.sequences[terminal], strict=True)
        ]

    @functools.cached_property
    def is_constant_sum(self) -> bool:
        """Whether there are two players and one's gain is the other's loss."""
        sums = self.payoffs[self.chance > 0].sum(axis=1)
        return len(self.players) == 2 and bool(np.ptp(sums) <= 1e-12 * np.abs(self.payoffs).max())

    def same_as(self, other: "Tree") -> bool:
        """Whether both have the same infosets in the same order, and the same payoffs."""
        return self is other or (
            self.same_decisions(other)
            and all(
                np.array_equal(getattr(self, table), getattr(other, table))
                for table in ("sequences", "chance", "payoffs")
            )
        )

    def same_decisions(self, other: "Tree") -> bool:
        """Whether both have the same infosets and actions in the same order."""
        ours, theirs = ([(p.infosets, p.actions) for p in tree.players] for tree in (self, other))
        return ours == theirs

    @functools.cached_property
    def names_digest(self) -> str:
        """A hash of the infosets and actions that does not depend on the order of the walk."""
        names = [sorted(zip(p.infosets, p.actions, strict=True)) for p in self.players]
        return hashlib.sha256(json.dumps(names).encode()).hexdigest()

    @functools.cached_property
    def payoff_checksums(self) -> list[float]:
        """Each player's payoffs summed with fixed random weights per sequence, then their scale.

        Unlike a hash, these survive reordered terminals and rounding in chance's probabilities.
        """
        random = np.random.RandomState(0)  # NumPy keeps this generator's stream frozen
        weight = self.chance.copy()
        for decisions, sequences in zip(self.players, self.sequences.T, strict=True):
            factor = np.empty(decisions.num_sequences)
            factor[decisions.name_order] = random.uniform(0.5, 1.5, decisions.num_sequences)
            weight *= factor[sequences]
        return [*(weight @ self.payoffs).tolist(), float((weight @ np.abs(self.payoffs)).max())]
