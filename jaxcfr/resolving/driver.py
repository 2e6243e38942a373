"""`resolve`: build a gadget, solve it, and put the answer into the blueprint."""

import dataclasses
from typing import Any

from jaxcfr.policy import Policy
from jaxcfr.resolving.gadgets import Gadget, gadget
from jaxcfr.resolving.naming import SubgameName
from jaxcfr.running.driver import solve
from jaxcfr.running.result import Result


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Resolution:
    """A re-solved subgame. Its figures are exact best responses, however far the run got.

    Attributes:
        policy: the blueprint, with the player's part of the subgame replaced.
        margins: for each of the other player's ways in, how much less they can now win there.
        risk: the most that a best response in the whole game can have gained; 0 if no margin is
            below 0.
        result: the run on `gadget.game`.
    """

    policy: Policy
    margins: dict[str, float]
    risk: float
    result: Result
    gadget: Gadget

    @classmethod
    def of(cls, built: Gadget, result: Result) -> "Resolution":
        solved = result.policy
        return cls(built.splice(solved), built.margins(solved), built.risk(solved), result, built)

    @property
    def margin(self) -> float:
        """The least of the margins."""
        return min(self.margins.values())

    def __repr__(self) -> str:
        return (
            f"Resolution({self.gadget.game.name!r}, iterations={self.result.iterations}, "
            f"margin={self.margin:.3g}, risk={self.risk:.3g})"
        )


def resolve(
    game: Any,
    blueprint: Any,
    subgame: SubgameName,
    player: int,
    method: str = "resolve",
    algorithm: Any = None,
    iterations: int | None = None,
    **options: Any,
) -> Resolution:
    """Solve one subgame again for one player, in a game of two players and constant sum.

    Args:
        blueprint: a policy for the whole game.
        subgame: a line of play, such as `"check bet call / Ks"`; a list of infosets' names; or a
            function that tells from a name whether that infoset belongs. All that follows is part
            of the subgame.
        method: `"resolve"` (Burch, Johanson and Bowling 2014) keeps every margin at 0 or above,
            and `"max-margin"` (Moravcik et al. 2016) makes the least as large as it can be.
            `"unsafe"` trusts the other player to keep to the blueprint, and promises nothing.
        algorithm, iterations, options: for `solve`, so a `target` is the gadget's exploitability.
    """
    built = gadget(game, blueprint, subgame, player, method)
    return Resolution.of(built, solve(built.game, algorithm, iterations, **options))
