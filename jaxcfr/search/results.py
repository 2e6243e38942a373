"""What the searches return, and the faults that compiled code reports because it cannot raise."""

from __future__ import annotations

import dataclasses
import enum
from collections.abc import Sequence
from typing import Any, Generic, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxcfr.compiler.decisions import Floats
from jaxcfr.kernels.sums import total

_Values = TypeVar("_Values")
_Action = TypeVar("_Action")


@dataclasses.dataclass(frozen=True, eq=False)
class SearchResult(Generic[_Values, _Action]):
    """What every search finds. Each kind of search adds fields of its own.

    Attributes:
        values: `[player]`, the value of the position searched. A batch adds leading axes.
        action: a best action there, and the first of equal ones. It is a number for array rules,
            and a name for other games. It is None if no player moves there, or -1 in a
            `BatchResult`.
    """

    values: _Values
    action: _Action


@dataclasses.dataclass(frozen=True, eq=False)
class Lookahead(SearchResult[Floats, int | None]):
    """What `search` or `search_hidden` found.

    Attributes:
        values: `[player]`.
        action: the mover's best; None at depth 0, or if no player is to move.
        action_name: its name, or None.
        action_values: `[action, player]`; NaN if the action is illegal or was cut off by pruning.
        nodes: how many states were visited.
        standard_error: `[player]`, of `values`; None if nothing was sampled.
    """

    action_name: str | None
    action_values: Floats
    nodes: int
    standard_error: Floats | None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True, eq=False)
class BatchResult(SearchResult[jax.Array, jax.Array]):
    """What `expectimax` or `search_batch` found. It is a pytree, of NumPy arrays for the latter.

    Attributes:
        values: `[root, player]`; all NaN after a fault.
        action: `[root]`, the mover's best, or -1 if no player moves there.
        action_values: `[root, action, player]`; NaN if the action is illegal or was cut off by
            pruning.
        nodes: how many states were visited in all, the roots included. It is a float, since int32
            would overflow.
        fault: the number of a `Fault`, which is 0 if the search finished.
    """

    action_values: jax.Array
    nodes: jax.Array
    fault: jax.Array

    def check(self) -> None:
        """Raise a `ValueError` that names the fault, if there was one. It runs on the host."""
        if fault := Fault(int(np.max(self.fault))):
            raise ValueError(CAUSES[fault])


@dataclasses.dataclass(frozen=True, eq=False)
class TreeSearchResult(SearchResult[Floats, str | None]):
    """What `search_tree` found.

    Attributes:
        values: `[player]`.
        action: the name of the best first action, or None if no player moves first.
        action_values: by name, the `[player]` values after each first action, or after each
            outcome if chance moves first; NaN if the move was cut off by pruning.
        nodes: how many states were visited.
        exact: whether every line of play that was searched ended within the depth.
    """

    action_values: dict[str, Floats]
    nodes: int
    exact: bool


def name_first_moves(
    names: Sequence[str], best: Any, move_values: Floats
) -> tuple[Any, dict[str, Floats]]:
    """A result's `action` and `action_values`, where moves go by name.

    Args:
        names: of the root's actions or outcomes.
        best: `[...]`, the place of the best action, or None if no player moves at the root.
        move_values: `[..., move, player]`.
    """
    action = None if best is None else np.array(names, object)[best]
    return action, dict(zip(names, np.moveaxis(move_values, -2, 0), strict=True))


class Fault(enum.IntEnum):
    """Why a compiled search stopped early. Of several faults, the highest is reported.

    Attributes:
        NONE: it finished.
        NODES: it passed `max_nodes`.
        PLIES: chance moved more often in a row than `max_chances`.
        BOUNDS: a value lay outside the bounds that pruning was given.
        ZERO_SUM: pruning met two players' values that do not sum to zero.
        NOT_FINITE: an evaluation, a payoff or a reward was NaN or infinite.
        NO_ACTION: a player was to move and had no legal action.
        CHANCE: chance's probabilities were negative, or did not sum to 1.
        PLAYER: the rules' `player` gave a number that is no mover.
    """

    NONE = 0
    NODES = enum.auto()
    PLIES = enum.auto()
    BOUNDS = enum.auto()
    ZERO_SUM = enum.auto()
    NOT_FINITE = enum.auto()
    NO_ACTION = enum.auto()
    CHANCE = enum.auto()
    PLAYER = enum.auto()

    def where(self, condition: jax.Array) -> jax.Array:
        """This fault's number if a condition holds, as a traced value.

        Args:
            condition: a mask of any shape.

        Returns:
            A scalar: the number if any entry is true, or else 0.
        """
        return jnp.any(condition).astype("int32") * self.value


CAUSES = {
    Fault.NODES: "the search is too large: it passed max_nodes. Search less deep, or raise that "
    "(--max-nodes)",
    Fault.PLIES: "chance moves more often in a row than max_chances",
    Fault.BOUNDS: "an evaluation or a payoff, with the rewards before it, lies outside the bounds "
    "that pruning was given. Widen the bounds, or clip the evaluation",
    Fault.ZERO_SUM: "pruning needs two players' payoffs, rewards and evaluations to sum to zero, "
    "and these do not. Search without pruning",
    Fault.NOT_FINITE: "an evaluation, a payoff or a reward is not a finite number",
    Fault.NO_ACTION: "a player is to move at a state with no legal action",
    Fault.CHANCE: "the probabilities of chance at some state are negative or do not sum to 1",
    Fault.PLAYER: "player(state) must be CHANCE, TERMINAL or a player below num_players",
}
# Loose enough for probabilities and payoffs that were worked out in float32.
TOLERANCE = 1e-5


def is_bad_chance(probabilities: jax.Array) -> jax.Array:
    """`[...]`: whether the probabilities `[outcome, ...]` fail to be a distribution."""
    return ~(abs(total(jnp.where(probabilities < 0, jnp.nan, probabilities)) - 1) <= TOLERANCE)
