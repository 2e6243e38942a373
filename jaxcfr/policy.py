"""A behaviour strategy for every player, and its forms as dicts, padded arrays and OpenSpiel's."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import jax
import numpy as np

from jaxcfr import policy_forms
from jaxcfr.compiler.decisions import Floats, Ints, evenly
from jaxcfr.compiler.outline import Outline
from jaxcfr.game import Game, compiled_game, hosted
from jaxcfr.host_game import HostGame, Names
from jaxcfr.kernels.numbering import ActionTable
from jaxcfr.kernels.pytrees import fresh_views
from jaxcfr.kernels.sums import Data
from jaxcfr.loading import load
from jaxcfr.sources import GameLike
from jaxcfr.utils.checks import check_player

if TYPE_CHECKING:
    from open_spiel.python.policy import TabularPolicy

# Player -> infoset -> action -> probability.
PolicyDict: TypeAlias = Mapping[int, Mapping[str, Mapping[str, float]]]
# Anything that the evaluators take as a policy.
PolicyLike: TypeAlias = "Policy | PolicyDict | OpenSpielPolicy"


class OpenSpielPolicy(Protocol):
    """A policy of OpenSpiel's, as a type that does not need OpenSpiel to be installed."""

    def action_probabilities(self, state: object, player_id: int, /) -> Mapping[int, float]: ...


@jax.tree_util.register_pytree_node_class
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Policy:
    """Action probabilities at every infoset of every player.

    It is a pytree whose leaves are the probabilities and nothing else. Its names are static, so
    they outlast `jit`, `grad` and `tree.map`, and policies for games with equal names can be mixed.

    Attributes:
        probabilities: per player, `[sequence]`: a leading 1, then each infoset's actions in order.
            In a game with private hands it is `[sequence, hand]`. See `Game.sequences`.
        names: from `Game.names`; None for a policy that was made from `Game.arrays`.

    Examples:
        >>> import jax
        >>> game = jaxcfr.load("kuhn")
        >>> uniform = jaxcfr.uniform_policy(game)
        >>> response = jaxcfr.best_response(game, uniform, 0).policy
        >>> jax.tree.map(lambda a, b: (a + b) / 2, uniform, response).to_dict()[0]["J"]
        {'check': 0.25, 'bet': 0.75}
    """

    probabilities: tuple[Data, ...]
    names: Names | None = None

    @classmethod
    def from_dict(cls, game: Game, policy: PolicyDict) -> Policy:
        """Read probabilities by name.

        Args:
            game: a compiled game.
            policy: player -> infoset -> action -> probability. An action that is left out has
                probability 0, and an infoset with one action may be left out. For a hold'em spot,
                it may list the boards of any merging of suits, and more hands.

        Returns:
            The policy, in float64.

        Raises:
            ValueError: if a name is unknown or missing, or an infoset has no distribution.
        """
        stated = game.outline.form_named(parts := policy_forms.by_player(game.outline, policy))
        return fitted_policy(game, stated, policy_forms.from_dicts(stated, parts))

    @classmethod
    def from_openspiel(cls, game: Game, policy: OpenSpielPolicy) -> Policy:
        """Read an OpenSpiel policy.

        Args:
            game: a compiled game that came from OpenSpiel.
            policy: any of OpenSpiel's policies, Python or C++.

        Returns:
            The policy, in float64.
        """
        return cls(policy_forms.from_openspiel(game.outline, policy), game.names)

    @classmethod
    def from_arrays(cls, game: Game, arrays: Sequence[Data]) -> Policy:
        """Read padded tables, such as a network gives. It works under `jit`.

        Args:
            game: a compiled game.
            arrays: per player, `[infoset, action]` probabilities, as `to_array` gives.

        Returns:
            The policy. What the tables hold for illegal actions is left out.
        """
        tables = [game.action_table(player) for player in range(game.num_players)]
        shapes = [table.shape for table in tables]
        if (found := [np.shape(array) for array in arrays]) != shapes:
            raise ValueError(f"expected one array per player, of shapes {shapes}, not {found}")
        uniform = uniform_policy(game).probabilities
        return cls(tuple(map(ActionTable.collect, tables, arrays, uniform)), game.names)

    def to_dict(self) -> dict[int, dict[str, dict[str, float]]]:
        """The policy as player -> infoset -> action -> probability."""
        pairs = zip(self.outline.players, self._on_host(), strict=True)
        return {player: own.by_name(array) for player, (own, array) in enumerate(pairs)}

    def to_openspiel(self) -> TabularPolicy:
        """An OpenSpiel `TabularPolicy`, for a game that came from OpenSpiel.

        Where players share infoset names, which that class cannot hold, it is a plain `Policy`.
        """
        return policy_forms.to_openspiel(self.outline, self._on_host())

    def to_array(self, player: int, game: Game | None = None) -> tuple[Data, Data]:
        """Arrange a player's probabilities as a padded table. It works under `jit`.

        Args:
            player: from 0.
            game: needed only if the policy has no names.

        Returns:
            `[infoset, action]` probabilities, 0 where illegal, and the mask of legal actions. Rows
            follow `game.infosets(player)` and columns `game.columns(player)`.
        """
        if game is None:
            table = self._host.action_table(check_player(player, len(self.probabilities)))
        else:
            table = game.action_table(player)
        probabilities = self.arrays[player]
        return table.spread(probabilities), table.spread(np.ones(probabilities.shape, bool))

    @property
    def game(self) -> Game:
        """The game that it was made for. A spot has fewer merged suits here if the play needs it.

        It is refused where JAX may have swapped that game for another with the same names.
        """
        host, names = self._host, self.names
        if host.layout is None or (names and names.is_ambiguous):
            raise ValueError(
                "this policy has been through JAX, and may be for any of several games with its "
                "names: say which, with jaxcfr.Policy(policy.probabilities, game.names)"
            )
        return hosted(host)

    @property
    def outline(self) -> Outline:
        """The outline of a game with its names. The payoffs there need not be its own game's."""
        return self._host.outline

    @property
    def arrays(self) -> tuple[Data, ...]:
        """The probabilities, in a form that is safe to pass to JAX at either precision."""
        views: tuple[Data, ...] = fresh_views(tuple(self.probabilities))
        return views

    def arrays_for(self, game: Game) -> tuple[Data, ...]:
        """Give the probabilities, after checking that their shapes fit a game.

        Args:
            game: the game that they should fit.

        Returns:
            Each player's array.
        """
        check_shapes("the policy is a batch or for another game", self.probabilities, game.shapes)
        return self.arrays

    def _on_host(self) -> list[Floats]:
        arrays = list(map(np.asarray, self.probabilities))
        if [x.shape for x in arrays] != [decisions.shape for decisions in self.outline.players]:
            raise ValueError("this is a batch: take one with jax.tree.map(lambda x: x[i], batch)")
        return arrays

    @property
    def _host(self) -> HostGame:
        if self.names is None:
            raise ValueError(
                "this policy was made from game.arrays or a stack, so it has no names: "
                "give it some with jaxcfr.Policy(policy.probabilities, game.names)"
            )
        return self.names.host

    def tree_flatten(self) -> tuple[tuple[Data, ...], Names | None]:
        """Its leaves and its static part, for JAX."""
        return self.arrays, self.names

    @classmethod
    def tree_unflatten(cls, names: Names | None, leaves: Sequence[Data]) -> Policy:
        """Undo `tree_flatten`.

        Args:
            names: the static part.
            leaves: each player's probabilities.

        Returns:
            The policy.
        """
        return cls(tuple(leaves), names and Names(names.host, is_direct=False))

    def __repr__(self) -> str:
        return f"Policy({self.names.label!r})" if self.names else "Policy()"


def uniform_policy(game: GameLike) -> Policy:
    """Make the policy in which every legal action is equally likely. It works under `jit`.

    Args:
        game: a compiled game, or anything that `load` takes.

    Returns:
        The policy.
    """
    game = load(game)
    widths = (numbering.width for numbering in game.numberings)
    return Policy(tuple(map(evenly, widths, game.shapes)), game.names)


def check_shapes(what: str, arrays: Sequence[Data], shapes: Sequence[tuple[int, ...]]) -> None:
    """Raise a `ValueError` unless there is one array of each shape."""
    import chex  # which would add a twentieth of a second to every start

    options: Any = {"custom_message": what, "exception_type": ValueError}
    chex.assert_equal(len(arrays), len(shapes), **options)
    chex.assert_shape(list(arrays), list(shapes), **options)


def host_policy(game: Game, policy: object) -> Policy:
    """A `Policy`, dict or OpenSpiel policy as checked float64 NumPy arrays for this game.

    If it tells apart states that the game merges, its `game` has those apart: see `fitted_policy`.
    """
    if isinstance(policy, Mapping):
        return Policy.from_dict(game, policy)
    if hasattr(policy, "action_probabilities"):
        return Policy.from_openspiel(game, policy)
    if not isinstance(policy, Policy):
        hint = ": pass its .policy" if hasattr(type(policy), "policy") else ""
        if isinstance(policy, str | os.PathLike):
            hint = ": read a file with jaxcfr.load_policy(game, path)"
        raise ValueError(
            f"expected a Policy, a dict or an OpenSpiel policy, not a {type(policy).__name__}{hint}"
        )
    if any(isinstance(p, jax.core.Tracer) for p in policy.probabilities):
        raise ValueError("this function runs on the host: under jit, vmap or grad use jaxcfr.pure")

    outline = game.outline
    stated = policy.outline if policy.names else outline
    if not outline.is_form_of(stated):
        if not outline.same_decisions(stated):
            try:
                return Policy.from_dict(game, policy.to_dict())
            except ValueError as error:
                raise ValueError(
                    f"the policy is for another game, {stated.name}: {error}"
                ) from None
        stated = outline
    return fitted_policy(game, stated, policy_forms.checked(stated, policy.probabilities))


def fitted_policy(game: Game, stated: Outline, probabilities: Sequence[Floats]) -> Policy:
    """The policy that plays in a game as checked probabilities do in a form of it, `stated`.

    Its `game` is the game itself, unless the play tells apart states that the game merges by a
    symmetry. Then it is a copy that keeps those states apart.
    """
    symmetries, arrays = game.outline.fit_policy(stated, probabilities)
    return Policy(arrays, unmerged(game, symmetries).names)


def unmerged(game: Game, symmetries: Ints) -> Game:
    """The game merged by no symmetries but these. It keeps a new copy for the next time."""
    outline = game.outline
    common = np.intersect1d(symmetries, outline.symmetries)
    if len(common) == len(outline.symmetries):
        return game
    return game.host.cached(
        ("merged by", *common), lambda: compiled_game(*outline.unmerged(common), file=game.file)
    )


def in_one_game(game: Game, policies: Sequence[Policy]) -> tuple[Game, list[Policy]]:
    """Policies from `host_policy` for a game, and the form of that game that they all fit."""
    if not len(game.outline.symmetries):
        return game, list(policies)
    for policy in policies:
        game = unmerged(game, policy.outline.symmetries)
    return game, [host_policy(game, policy) for policy in policies]
