"""A behaviour strategy for every player, and its forms as dicts, padded arrays and OpenSpiel's."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxcfr import policy_forms
from jaxcfr.compiling.tree import Tree
from jaxcfr.game import Game
from jaxcfr.kernels.masters import register_masters
from jaxcfr.kernels.sums import Data, take
from jaxcfr.kernels.treeplex import Blocks
from jaxcfr.loading import load
from jaxcfr.origin import Origin


@register_masters
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """Action probabilities at every infoset of every player. It is a pytree.

    Attributes:
        probabilities: per player, `[sequence]`: a leading 1, then each infoset's actions in order.
    """

    probabilities: tuple[Data, ...]
    origin: Origin

    @classmethod
    def from_dict(cls, game: Game, policy: Mapping[Any, Any]) -> "Policy":
        """Read player -> infoset -> action -> probability.

        An action that is left out has probability 0. An infoset with one action may be left out.
        """
        return cls(policy_forms.from_dict(game.tree, policy), game.origin)

    @classmethod
    def from_openspiel(cls, game: Game, policy: Any) -> "Policy":
        """Read any OpenSpiel policy, Python or C++, for a game that came from OpenSpiel."""
        return cls(policy_forms.from_openspiel(game.tree, policy), game.origin)

    @classmethod
    def from_arrays(cls, game: Game, arrays: Sequence[Data]) -> "Policy":
        """Read one `[infoset, action]` array per player, as `to_array` gives. Works under `jit`."""
        shapes = [seat.numbering.table_shape for seat in game.seats]
        if (found := [np.shape(array) for array in arrays]) != shapes:
            raise ValueError(f"expected one array per player, of shapes {shapes}, not {found}")
        tables = zip(game.seats, arrays, strict=True)
        return cls(tuple(seat.numbering.from_table(table) for seat, table in tables), game.origin)

    def to_dict(self) -> dict[int, dict[str, dict[str, float]]]:
        """The policy as player -> infoset -> action -> probability."""
        return {
            player: decisions.by_name(np.asarray(self.probabilities[player]))
            for player, decisions in enumerate(self.tree.players)
        }

    def to_openspiel(self) -> Any:
        """An OpenSpiel `TabularPolicy`, for a game that came from OpenSpiel.

        Where players share infoset names, which that class cannot hold, it is a plain `Policy`.
        """
        return policy_forms.to_openspiel(self.tree, [np.asarray(p) for p in self.probabilities])

    def to_array(self, player: int, game: Game | None = None) -> tuple[Data, Data]:
        """A player's `[infoset, action]` probabilities, 0 where illegal, and the legal mask.

        Rows follow `game.infosets(player)` and columns `game.columns(player)`.

        Args:
            game: needed only under `jit`.
        """
        if game is None:
            source = self.origin.source
            game = Game(source.seats or source.complete, self.origin)
        numbering = game.seats[game.check_player(player)].numbering
        probabilities = self.probabilities[player]
        return numbering.to_table(probabilities), numbering.to_table(numbering.width > 0)

    @property
    def tree(self) -> Tree:
        return self.origin.source.tree

    def __repr__(self) -> str:
        source = self.origin.find()
        return f"Policy({source.tree.name if source else '?'!r})"


def uniform_policy(game: Game) -> Policy:
    """Every legal action equally likely. Works under `jit`."""
    game = load(game)
    return Policy(tuple(1 / seat.numbering.width for seat in game.seats), game.origin)


def to_strategies(game: Game, policy: Policy) -> tuple[Blocks, ...]:
    """Lay a policy out in each player's blocks."""
    expected = [seat.numbering.slot.shape for seat in game.seats]
    if (found := [p.shape for p in policy.probabilities]) != expected:
        raise ValueError(f"the policy is for another game: its shapes are {found}, not {expected}")
    strategies = []
    for seat, probabilities in zip(game.seats, policy.probabilities, strict=True):
        # A relay's only action reads the empty sequence's 1.
        blocks = seat.treeplex.split(take(jnp.asarray(probabilities), seat.numbering.sequence))
        strategies.append(tuple(map(jnp.multiply, blocks, seat.treeplex.masks)))
    return tuple(strategies)


def from_strategies(game: Game, strategies: Sequence[Blocks], dtype: Any) -> Policy:
    """Undo `to_strategies`. Play is uniform where no choice can matter."""
    probabilities = tuple(
        seat.numbering.from_blocks(strategy, 1 / jnp.asarray(seat.numbering.width, dtype))
        for seat, strategy in zip(game.seats, strategies, strict=True)
    )
    return Policy(probabilities, game.origin)


def host_policy(game: Game, policy: Any) -> Policy:
    """A `Policy`, dict or OpenSpiel policy as checked float64 NumPy arrays for this game."""
    if isinstance(policy, Mapping):
        return Policy.from_dict(game, policy)
    if hasattr(policy, "action_probabilities"):
        return Policy.from_openspiel(game, policy)
    if not isinstance(policy, Policy):
        raise ValueError(
            f"expected a Policy, a dict or an OpenSpiel policy, not a {type(policy).__name__}"
        )
    if any(isinstance(p, jax.core.Tracer) for p in policy.probabilities):
        raise ValueError("this function runs on the host: under jit, vmap or grad use jaxcfr.pure")

    tree, other = game.tree, policy.origin.find()
    if other and not tree.same_decisions(other.tree):
        if tree.names_digest != other.tree.names_digest:
            raise ValueError(f"the policy is for another game: {other.tree.name}, not {tree.name}")
        return Policy.from_dict(game, policy.to_dict())
    return Policy(policy_forms.checked(tree, policy.probabilities), game.origin)
