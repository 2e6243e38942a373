"""`gadget`: the game whose solution re-solves a subgame, and the way back to the whole game."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from jaxcfr.compiling.decisions import Floats
from jaxcfr.compiling.public import PublicTree
from jaxcfr.evaluation.host import best_response, on_host
from jaxcfr.evaluation.pure import _record
from jaxcfr.game import Game
from jaxcfr.holdem.outline import SpotOutline
from jaxcfr.kernels.treeplex import maximum
from jaxcfr.policy import Policy, host_policy, uniform_policy
from jaxcfr.resolving import designs
from jaxcfr.resolving.cuts import Cut, PublicCut, TreeCut
from jaxcfr.resolving.naming import SubgameName
from jaxcfr.resolving.spots import SpotCut
from jaxcfr.solvers.solver import require_constant_sum
from jaxcfr.specs import unknown

METHODS = ("resolve", "max-margin", "unsafe")


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Gadget:
    """A subgame, set up for one player to re-solve.

    Attributes:
        game: the compiled gadget, for `solve` or the pure functions. Players keep their numbers.
        blueprint: the policy of the whole game that it was made from.
    """

    game: Game
    blueprint: Policy
    _probe: "_Probe"
    _alternatives: Floats

    def splice(self, policy: Any) -> Policy:
        """The blueprint, with the player's part of the subgame taken from a policy of the gadget.

        Where the player's blueprint never comes in, it stays as it was.
        """
        cut = self._probe.cut
        rows, arrays = cut.rows[cut.player], list(self.blueprint.probabilities)
        arrays[cut.player] = own = np.array(arrays[cut.player])
        own[rows] = np.where(cut.comes, self._inside(policy)[cut.player], own[rows])
        return Policy(tuple(arrays), self.blueprint.origin)

    def margins(self, policy: Any) -> dict[str, float]:
        """How much less the other player can now win, by each of their ways into the subgame.

        A way in is their last infoset and action before it, and a margin is in payoff units, given
        that play comes that way.
        """
        cut, margins = self._probe.cut, self._margins(policy)
        return {
            (cut.hands[hand] if cut.hands else "") + cut.entries[entry]: float(margins[entry, hand])
            for entry, hand in np.argwhere(cut.reach).tolist()
        }

    def risk(self, policy: Any) -> float:
        """The most that splicing can add to a best response's winnings in the whole game."""
        return float((self._probe.cut.reach * np.maximum(-self._margins(policy), 0)).sum())

    def _margins(self, policy: Any) -> Floats:
        return self._alternatives - self._probe.best_values(self._inside(policy))

    def _inside(self, policy: Any) -> list[Any]:
        pairs = zip(host_policy(self.game, policy).probabilities, self._probe.cut.rows, strict=True)
        return [array[len(array) - len(rows) :] for array, rows in pairs]

    def __repr__(self) -> str:
        return f"Gadget({self.game.name!r})"


def gadget(
    game: Any, blueprint: Any, subgame: SubgameName, player: int, method: str = "resolve"
) -> Gadget:
    """Build the gadget that `resolve` would solve. The arguments are as there."""
    if method not in METHODS:
        raise unknown("method", method, METHODS)
    game, blueprint = on_host(game, blueprint)
    require_constant_sum("re-solving", game)
    cut = _cut(game, blueprint, subgame, game.check_player(player))
    if not cut.reach.any():
        raise ValueError(
            f"player {player}'s blueprint never leads into the subgame, so no play there matters"
        )
    probe = _Probe(cut)
    inside = [p[rows] for p, rows in zip(blueprint.probabilities, cut.rows, strict=True)]
    alternatives = probe.best_values(inside)

    if method == "resolve":
        design = designs.choice(cut.entries, cut.reach, alternatives)
    elif method == "unsafe":
        if not (cut.reach * cut.arrival).any():
            raise ValueError(
                f"player {1 - player}'s blueprint never leads into the subgame, so unsafe "
                "re-solving has no range to play against: use the method resolve"
            )
        design = designs.unsafe(cut.entries, cut.reach, cut.arrival)
    elif not cut.hands:
        design = designs.pick(cut.entries, cut.reach, alternatives)
    else:
        # The least margin is at most the mean, and no mean beats that against one fixed rival.
        mean = (cut.reach * alternatives).sum() / cut.reach.sum() + probe.own_best(inside)
        design = designs.bid(cut.entries, cut.reach, alternatives, (0, max(mean, 0)))
    built = cut.build(design, f"the {method} gadget of {game.name}")
    return Gadget(built, blueprint, probe, alternatives)


def _cut(game: Game, blueprint: Policy, subgame: SubgameName, player: int) -> Cut:
    tree, arguments = game.tree, (blueprint.probabilities, subgame, player)
    if tree.list_histories is None:
        raise ValueError(f"{game.name} has only a sequence form: re-solve in the whole game")
    if isinstance(tree, SpotOutline):
        return SpotCut(tree, *arguments)
    if isinstance(tree, PublicTree):
        return PublicCut(tree, *arguments)
    return TreeCut(tree.expanded, *arguments)


class _Probe:
    """Measures play inside a subgame, at the cost of the subgame alone."""

    def __init__(self, cut: Cut) -> None:
        self.cut = cut
        self.design = designs.choice(cut.entries, cut.reach, np.zeros_like(cut.reach))
        self.game = cut.build(self.design, "the subgame")

    def best_values(self, inside: list[Any]) -> Floats:
        """`[entry, hand]`: what the rival wins from there on by responding best."""
        with jax.enable_x64(True):
            values = _door_values(self.game, self._policy(inside), self.design.doors, self.rival)
        weight = self.cut.reach * self.design.scale
        return np.asarray(values).reshape(weight.shape) / np.where(weight > 0, weight, np.inf)

    def own_best(self, inside: list[Any]) -> float:
        """What the player wins by responding best to a rival who always enters."""
        return float(best_response(self.game, self._policy(inside), self.cut.player).value)

    @property
    def rival(self) -> int:
        return 1 - self.cut.player

    def _policy(self, inside: list[Any]) -> Policy:
        arrays = [np.asarray(array) for array in uniform_policy(self.game).probabilities]
        for array, part in zip(arrays, inside, strict=True):
            array[len(array) - len(part) :] = part
        arrays[self.rival][self.design.doors] = 1
        arrays[self.rival][self.design.doors - 1] = 0
        return Policy(tuple(arrays), self.game.origin)


@functools.partial(jax.jit, static_argnames="rival")
def _door_values(game: Game, policy: Policy, doors: Any, rival: int) -> jax.Array:
    _, by_slot = _record(game, policy, rival, maximum, lambda _, values: values)
    # The doors are in the first stage. One that leads to no payoff reads slot 0, which holds 0.
    return by_slot[0][game.numberings[rival].slot[doors]]
