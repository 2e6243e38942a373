"""Re-solving: build a subgame's gadget, solve it, and put the answer into the blueprint.

This is the public side. `gadgets.py` has the methods, and defines the words.
"""

from __future__ import annotations

import dataclasses
import functools
import os
from typing import Unpack

import numpy as np

from jaxcfr.compiler.decisions import Floats
from jaxcfr.compiler.public_tree import PublicTree
from jaxcfr.game import Game
from jaxcfr.holdem.notation import Sizes
from jaxcfr.holdem.outline import SpotOutline
from jaxcfr.holdem.views.hands import View, view
from jaxcfr.loading import load
from jaxcfr.policy import Policy, PolicyLike, host_policy
from jaxcfr.runner.policies import PolicySource, given_policy
from jaxcfr.runner.result import Result
from jaxcfr.runner.solve import SolveKeywords, solve
from jaxcfr.runner.starting import AlgorithmLike
from jaxcfr.solvers.solver import require_constant_sum
from jaxcfr.sources import GameLike
from jaxcfr.storage.checkpoint import write_policy
from jaxcfr.subgames.gadgets import ENTER, Subgame, augmentation
from jaxcfr.subgames.spot_subgames import SpotSubgame
from jaxcfr.subgames.tree_subgames import PublicSubgame, SubgameName, TreeSubgame
from jaxcfr.utils.checks import check_player
from jaxcfr.utils.output_files import PathLike, check_outputs
from jaxcfr.utils.specs import unknown

METHODS = ("resolve", "max-margin", "unsafe")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Gadget:
    """A subgame, set up by `gadget` for one player to re-solve.

    Attributes:
        game: the compiled gadget, for `solve` or the pure functions. Players keep their numbers.
        blueprint: the policy of the whole game that it was made from.
    """

    game: Game
    blueprint: Policy
    _subgame: Subgame
    _alternatives: Floats  # [entry, hand]
    _is_resized: bool
    _files: dict[str, object]  # those of the game and the blueprint, which no output may replace

    def splice(self, policy: PolicyLike) -> Policy:
        """Put the player's new play into the blueprint.

        Args:
            policy: for the gadget's `game`.

        Returns:
            A policy of the whole game. Where the player's blueprint never comes in, it is kept.

        Raises:
            ValueError: if the subgame was given other bet sizes.
        """
        if self._is_resized:
            raise ValueError(
                "the subgame has other bet sizes than the blueprint's spot, so no policy of that "
                "spot can hold it: read the new play with view"
            )
        subgame, arrays = self._subgame, list(self.blueprint.probabilities)
        new = subgame.inner_play(host_policy(self.game, policy))[subgame.player]
        arrays[subgame.player] = own = np.array(arrays[subgame.player])
        rows = subgame.rows[subgame.player]
        own[rows] = np.where(subgame.is_reached, new, own[rows])
        return Policy(tuple(arrays), self.blueprint.names)

    def margins(self, policy: PolicyLike) -> dict[str, float]:
        """Measure how much less the other player's best response wins than against the blueprint.

        Args:
            policy: for the gadget's `game`.

        Returns:
            A margin for each way in, which is the other player's last infoset and action before
            the subgame. It is in payoff units, given that play comes that way.
        """
        subgame, margins = self._subgame, self._margins(policy)
        hands = subgame.hands or [""]
        return {
            hands[hand] + subgame.entries[entry]: float(margins[entry, hand])
            for entry, hand in np.argwhere(subgame.reach).tolist()
        }

    def risk(self, policy: PolicyLike) -> float:
        """Bound the harm that splicing can do.

        Args:
            policy: for the gadget's `game`.

        Returns:
            The most that a best response in the whole game can gain: 0 if no margin is below 0.
        """
        return float((self._subgame.reach * np.maximum(-self._margins(policy), 0)).sum())

    def view(self, policy: PolicyLike, line: str = "") -> View:
        """Show the new play in hold'em, as `jaxcfr.holdem.view` does.

        Args:
            policy: for the gadget's `game`.
            line: the play from the subgame's start.

        Returns:
            The view, in which the other player's range is the part that enters the gadget.
        """
        return view(self.game, policy, f"{ENTER} {line}")

    def _margins(self, policy: PolicyLike) -> Floats:
        play = self._subgame.inner_play(host_policy(self.game, policy))
        return self._alternatives - self._subgame.opponent_values(play)

    def __repr__(self) -> str:
        return f"Gadget({self.game.name!r})"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Resolution:
    """A re-solved subgame. Its figures are exact best responses, however far the run got.

    Attributes:
        gadget: what was solved.
        result: the run on `gadget.game`.
    """

    gadget: Gadget
    result: Result

    @functools.cached_property
    def policy(self) -> Policy:
        """The blueprint, with the player's part of the subgame replaced."""
        return self.gadget.splice(self.result.policy)

    @functools.cached_property
    def margins(self) -> dict[str, float]:
        """For each of the other player's ways in, how much less they can now win there."""
        return self.gadget.margins(self.result.policy)

    @property
    def margin(self) -> float:
        """The least of the margins."""
        return min(self.margins.values())

    @functools.cached_property
    def risk(self) -> float:
        """The most that a best response in the whole game has gained: 0 if no margin is below 0."""
        return self.gadget.risk(self.result.policy)

    def view(self, line: str = "") -> View:
        """Show the new play in hold'em.

        Args:
            line: the play from the subgame's start.

        Returns:
            As from `Gadget.view`.
        """
        return self.gadget.view(self.result.policy, line)

    def save(self, path: PathLike) -> None:
        """Write `policy` as a checkpoint of the whole game. It has no run to resume.

        Args:
            path: where to write.

        Raises:
            ValueError: if that is the file of the game or of the blueprint.
        """
        check_outputs({"the checkpoint": path}, self.gadget._files)
        write_policy(path, self.policy)

    def __repr__(self) -> str:
        return (
            f"Resolution({self.gadget.game.name!r}, iterations={self.result.iterations}, "
            f"margin={self.margin:.3g}, risk={self.risk:.3g})"
        )


def gadget(
    game: GameLike,
    blueprint: PolicySource,
    subgame: SubgameName,
    player: int,
    method: str = "resolve",
    *,
    bets: Sizes | None = None,
    raises: Sizes | None = None,
) -> Gadget:
    """Build the gadget that `resolve` would solve, to run it in your own way.

    Args:
        game: one of two players and constant sum, in any form that `load` takes.
        blueprint: a policy for the whole game.
        subgame: a line of play, a list of infosets or a predicate, as in `resolve`.
        player: whose play is replaced.
        method: `"resolve"`, `"max-margin"` or `"unsafe"`.
        bets: in a hold'em spot, other sizes for the subgame.
        raises: likewise.

    Returns:
        The gadget. Its game has no table of histories, so it cannot be sampled or played out.

    Raises:
        ValueError: as in `resolve`.
    """
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    game = load(game).on_host()
    file = blueprint if isinstance(blueprint, str | os.PathLike) else None
    files: dict[str, object] = {"the game": game.file, "the blueprint": file}
    blueprint = given_policy(game, blueprint)
    require_constant_sum("re-solving", game, "Solve the whole game")
    old = _subgame(blueprint, subgame, check_player(player, game.num_players))
    sizes = {key: given for key, given in (("bets", bets), ("raises", raises)) if given is not None}
    new = old.resized(sizes) if sizes else old
    if not old.reach.any():
        raise ValueError(
            f"player {player}'s blueprint never leads into the subgame, so no play there matters"
        )
    play = [array[rows] for array, rows in zip(blueprint.probabilities, old.rows, strict=True)]
    alternatives = old.opponent_values(play)
    added = augmentation(method, new, alternatives, new.uniform_play() if sizes else play)
    built = new.build(added, f"the {method} gadget of {game.name}")
    return Gadget(built, blueprint, new, alternatives, bool(sizes), files)


def resolve(
    game: GameLike,
    blueprint: PolicySource,
    subgame: SubgameName,
    player: int,
    method: str = "resolve",
    algorithm: AlgorithmLike | None = None,
    iterations: int | None = None,
    *,
    bets: Sizes | None = None,
    raises: Sizes | None = None,
    **options: Unpack[SolveKeywords],
) -> Resolution:
    """Solve one subgame again for one player, without letting the other gain by playing otherwise.

    For each way I in which the other player can come into the subgame,

        margin(I) = their best response's value at I against the blueprint
                    - their best response's value at I against the new play.

    If no margin is negative, the new policy is no more exploitable than the blueprint.

    Args:
        game: one of two players and constant sum, in any form that `load` takes.
        blueprint: a policy for the whole game, a result, a file's path or `"uniform"`.
        subgame: a line of play, such as `"check bet call / Ks"`; a list of infosets' names; or a
            function that tells from a name whether that infoset belongs. All that follows is part
            of the subgame. Hold'em takes only a line.
        player: whose play is replaced.
        method: `"resolve"` keeps every margin at 0 or above, and `"max-margin"` makes the least
            as large as it can be. `"unsafe"` trusts the other player to keep to the blueprint,
            and promises nothing.
        algorithm: as in `solve`.
        iterations: as in `solve`.
        bets: in a hold'em spot, other sizes for the subgame.
        raises: likewise.
        **options: for `solve`, so a `target` is the gadget's exploitability.

    Returns:
        The new policy, its margins, and the run.

    Raises:
        ValueError: if the game does not suit, if a player cannot always tell whether play is in
            the subgame, or if the blueprint never leads there.

    References:
        Burch, Johanson and Bowling, AAAI 2014 (re-solving), and Moravcik et al., AAAI 2016
        (max-margin), as given in Brown and Sandholm, "Safe and Nested Subgame Solving for
        Imperfect-Information Games", NIPS 2017.

    Examples:
        >>> found = jaxcfr.resolve("kuhn", "uniform", "bet", 1, "max-margin")
        >>> found.policy.to_dict()[1]["K bet"]["call"] > 0.99, round(found.risk, 3)
        (True, 0.0)
    """
    built = gadget(game, blueprint, subgame, player, method, bets=bets, raises=raises)
    check_outputs({"the checkpoint": options.get("checkpoint")}, built._files)
    return Resolution(built, solve(built.game, algorithm, iterations, **options))


def _subgame(blueprint: Policy, name: SubgameName, player: int) -> Subgame:
    """Cut a subgame out of the blueprint's game, keeping the operator that suits that game."""
    tree, arguments = blueprint.game.outline, (blueprint.probabilities, name, player)
    if tree.list_histories is None:
        raise ValueError(f"{tree.name} has only a sequence form: re-solve in the whole game")
    if isinstance(tree, SpotOutline):
        return SpotSubgame(tree, *arguments)
    if isinstance(tree, PublicTree):
        return PublicSubgame(tree, *arguments)
    return TreeSubgame(tree.expanded, *arguments)
