"""A behaviour strategy for every player, and its forms as dicts, padded arrays and OpenSpiel's."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from jaxcfr import policy_forms
from jaxcfr.compiling.decisions import evenly
from jaxcfr.compiling.tree import Outline
from jaxcfr.game import Game
from jaxcfr.kernels.masters import register_masters
from jaxcfr.kernels.numbering import Table
from jaxcfr.kernels.sums import Data
from jaxcfr.loading import load
from jaxcfr.origin import Origin


@register_masters
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """Action probabilities at every infoset of every player. It is a pytree.

    Attributes:
        probabilities: per player, `[sequence]`: a leading 1, then each infoset's actions in order.
            In a game with private hands it is `[public sequence, hand]`.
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
        tables = [game.table(player) for player in range(game.num_players)]
        shapes = [table.shape for table in tables]
        if (found := [np.shape(array) for array in arrays]) != shapes:
            raise ValueError(f"expected one array per player, of shapes {shapes}, not {found}")
        uniform = uniform_policy(game).probabilities
        return cls(tuple(map(Table.collect, tables, arrays, uniform)), game.origin)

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
            game = Game(*(source.layout or source.complete), self.origin)
        table, probabilities = game.table(player), self.probabilities[player]
        return table.spread(probabilities), table.spread(np.ones(probabilities.shape, bool))

    @property
    def tree(self) -> Outline:
        return self.origin.source.tree

    def __repr__(self) -> str:
        source = self.origin.find()
        return f"Policy({source.tree.name if source else '?'!r})"


def uniform_policy(game: Game) -> Policy:
    """Every legal action equally likely. Works under `jit`."""
    game = load(game)
    widths = (numbering.width for numbering in game.numberings)
    return Policy(tuple(map(evenly, widths, game.shapes)), game.origin)


def host_policy(game: Game, policy: Any) -> Policy:
    """A `Policy`, dict or OpenSpiel policy as checked float64 NumPy arrays for this game."""
    if isinstance(policy, Mapping):
        return Policy.from_dict(game, policy)
    if hasattr(policy, "action_probabilities"):
        return Policy.from_openspiel(game, policy)
    if not isinstance(policy, Policy):
        hint = ": pass its .policy" if hasattr(type(policy), "policy") else ""
        raise ValueError(
            f"expected a Policy, a dict or an OpenSpiel policy, not a {type(policy).__name__}{hint}"
        )
    if any(isinstance(p, jax.core.Tracer) for p in policy.probabilities):
        raise ValueError("this function runs on the host: under jit, vmap or grad use jaxcfr.pure")

    tree, other = game.tree, policy.origin.find()
    if other and not tree.same_decisions(other.tree):
        try:
            return Policy.from_dict(game, policy.to_dict())
        except ValueError as error:
            raise ValueError(
                f"the policy is for another game, {other.tree.name}: {error}"
            ) from None
    return Policy(policy_forms.checked(tree, policy.probabilities), game.origin)
