"""How a game is stated in plain Python: the protocols `State` and `PublicState`.

The walk in `walk.py` reads such states, and OpenSpiel's, through `StateFunctions`.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Hashable, Sequence, Set
from numbers import Number
from typing import TYPE_CHECKING, Any, Final, NamedTuple, Protocol, SupportsFloat, TypeAlias

from jaxcfr.utils.checks import check_count

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# The movers other than players. The values are OpenSpiel's, so its states need no translation.
CHANCE: Final = -1
SIMULTANEOUS: Final = -2
TERMINAL: Final = -4

CHANCE_TOLERANCE = 1e-6  # how far from 1 the probabilities at a chance node may sum

# An action, an outcome of chance, or a tuple of one action per player, in the game's own type.
StateMove: TypeAlias = Any


class State(Protocol):
    """A position in a game. Any object with these members is one; it need not inherit.

    Pass the initial state wherever a game is taken. A game with chance also has
    `chance_outcomes()`, which gives `(outcome, probability)` pairs or a dict of them.

    Examples:
        >>> from typing import NamedTuple
        >>> class Pennies(NamedTuple):
        ...     shown: str = ""
        ...     num_players = 2
        ...     def player(self):
        ...         return len(self.shown) if len(self.shown) < 2 else jaxcfr.TERMINAL
        ...     def actions(self, player):
        ...         return ["H", "T"]
        ...     def infoset(self, player):
        ...         return "blind"
        ...     def child(self, action):
        ...         return Pennies(self.shown + action)
        ...     def payoffs(self):
        ...         return (1, -1) if self.shown in ("HH", "TT") else (-1, 1)
        >>> jaxcfr.load(Pennies()).infosets(1)
        ['blind']
    """

    @property
    def num_players(self) -> int:
        """How many players there are. Only the initial state is asked."""

    def player(self) -> int:
        """Who moves: a player from 0 up, `CHANCE`, `SIMULTANEOUS` or `TERMINAL`."""

    def actions(self, player: int, /) -> Sequence[Hashable]:
        """A player's legal actions.

        Args:
            player: the mover, or any player at a simultaneous move.

        Returns:
            The actions, each named by its `str`. At a simultaneous move, a player with none sits
            out.
        """

    def infoset(self, player: int, /) -> Hashable:
        """All that a player knows, their own past actions included.

        Args:
            player: one who moves here.

        Returns:
            A key that is equal at just those states that the player cannot tell apart. Its `str` is
            the infoset's name.
        """

    def child(self, action: StateMove, /) -> State:
        """Make a move, and leave this state as it is.

        Args:
            action: an action, an outcome of chance, or at a simultaneous move a tuple of one action
                per player, with None for those who sit out.

        Returns:
            A new state.
        """

    def payoffs(self) -> Sequence[SupportsFloat]:
        """Each player's payoff at a terminal state."""


class PublicState(State, Protocol):
    """A position that both of two players see, while each also holds a private hand.

    It differs from a `State` in these ways. `infoset` gives the public part of the name, to follow
    the hand's. Each payoff and each probability of chance is a number, or an array that broadcasts
    to `[first player's hand, second player's hand]`. The initial state has these two members.

    A large tree builds much faster if its states also have `transposition_key()`. That gives a
    hashable key, which may be equal only at states from which the game goes on alike: with the same
    movers, moves, probabilities and payoffs. Their infosets' names may differ.
    """

    @property
    def hands(self) -> Sequence[Sequence[Hashable]]:
        """The names of each player's hands."""

    def pair_weights(self) -> ArrayLike:
        """The weights of the deal, `[first player's hand, second player's hand]`.

        A weight is 0 where the hands exclude each other. The weights need not sum to 1.
        """


class StateFunctions(NamedTuple):
    """A root and functions of a state, so that foreign states need no wrapper object each."""

    root: Any
    num_players: int
    player: Callable[[Any], int]
    actions: Callable[[Any, int], Sequence[Any]]
    infoset: Callable[[Any, int], Hashable]
    chance_outcomes: Callable[[Any], Sequence[tuple[Any, float]]]
    child: Callable[[Any, Any], Any]
    joint_child: Callable[[Any, tuple[Any, ...]], Any]  # after a simultaneous move
    payoffs: Callable[[Any], Sequence[float]]
    action_names: Callable[[Any, int, Sequence[Any]], tuple[str, ...]]
    outcome_name: Callable[[Any, Any], str]
    num_action_ids: int | None = None  # if actions are integers below it; else they go by name
    openspiel: Any = None  # the `pyspiel.Game`, if the states are its own


def python_rules(root: State) -> StateFunctions:
    """Read a `State` and its descendants, which may be of different classes."""
    missing = [name for name in ("num_players", "player") if not hasattr(root, name)]
    if missing:
        raise ValueError(
            "a game is a spec, a pyspiel.Game or an initial state (see jaxcfr.State), "
            f"but this {type(root).__name__} has no {' or '.join(missing)}"
        )
    # No lambdas: a compiled game keeps its rules, and must stay fit to send to another process.
    return StateFunctions(
        root=root,
        num_players=check_count("num_players", root.num_players, 1),
        player=_player,
        actions=_actions,
        infoset=_infoset,
        chance_outcomes=_chance_outcomes,
        child=_child,
        joint_child=_child,
        payoffs=_payoffs,
        action_names=_action_names,
        outcome_name=_outcome_name,
    )


def name_of(key: Any) -> str:
    """The `str` of an infoset or an action, made the same in every process.

    A set of strings is shown in the order of their hashes, and a plain object by its address.
    """
    name = str(key)
    if isinstance(key, str) or not ("frozenset({" in name or " object at 0x" in name):
        return name
    if isinstance(key, frozenset):
        ordered = ", ".join(map(_nested, _in_order(key)))
        return name.replace(repr(key), f"frozenset({{{ordered}}})")
    kind: Any = type(key)
    is_plain = kind.__repr__ is object.__repr__ and kind.__eq__ is not object.__eq__
    if is_plain and (fields := getattr(key, "__dict__", None)):
        shown = ", ".join(f"{field}={_nested(value)}" for field, value in fields.items())
        return name.replace(repr(key), f"{type(key).__name__}({shown})")
    parts = key if isinstance(key, tuple) else ()
    if dataclasses.is_dataclass(key):
        parts = tuple(getattr(key, field.name) for field in dataclasses.fields(key))
    for part in parts:
        name = name.replace(repr(part), _nested(part))
    return name


def _in_order(items: Set[Any]) -> tuple[Any, ...]:
    """A set's items. Only numbers have the same hashes, and so the same order, in every process."""
    if all(isinstance(item, Number) for item in items):
        return tuple(items)
    return tuple(sorted(items, key=_nested))


def _nested(part: Any) -> str:
    """How a part of a key is shown inside the key's name."""
    return name_of(part) if str(part) == repr(part) else repr(part)


# These run at every state, so `isinstance` gets tuples: a union would be built anew each time.


def _player(state: State) -> int:
    return state.player()


def _actions(state: State, player: int) -> Sequence[Hashable]:
    actions: Any = state.actions(player)
    return _in_order(actions) if isinstance(actions, (set, frozenset)) else tuple(actions)


def _infoset(state: State, player: int) -> Hashable:
    return state.infoset(player)


def _action_names(state: State, player: int, actions: Sequence[Any]) -> tuple[str, ...]:
    return tuple(map(name_of, actions))


def _outcome_name(state: State, outcome: Any) -> str:
    return str(outcome)


def _chance_outcomes(state: Any) -> Sequence[tuple[Any, float]]:
    if not hasattr(state, "chance_outcomes"):
        raise ValueError(f"chance moves at {state!r}, which has no chance_outcomes()")
    outcomes = state.chance_outcomes()
    return tuple(outcomes.items() if isinstance(outcomes, dict) else outcomes)


def _payoffs(state: State) -> Any:
    payoffs: object = state.payoffs()
    if isinstance(payoffs, (dict, set)):
        raise ValueError(f"payoffs must be a list in the players' order, not {payoffs!r}")
    return payoffs


def _child(state: State, action: Any) -> State:
    child = state.child(action)
    if child is None or child is state:
        raise ValueError(f"child({action!r}) must return a new state and leave {state!r} as it is")
    return child
