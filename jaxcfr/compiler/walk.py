"""The one walk over a game of Python or OpenSpiel states.

`Walker` visits the histories, and checks the mover and the length of each line. Its subclasses
record what they need: the table of histories here, the sequence form in `state_tree.py`, and the
values for a search in `search/state_walk.py`. The walk keeps its own stack, so a tree may be far
deeper than Python's recursion limit.
"""

import abc
import itertools
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, TypeAlias

from jaxcfr.compiler.histories import Histories, HistoriesBuilder
from jaxcfr.compiler.size_limits import PacedProgress, check_ending, depth_limited, too_deep
from jaxcfr.compiler.states import CHANCE, CHANCE_TOLERANCE, SIMULTANEOUS, TERMINAL, StateFunctions
from jaxcfr.utils.defaults import MAX_DEPTH
from jaxcfr.utils.display import progress

_LONG_LINE = 2_000  # moves, after which a line is tested for never ending

Outcomes: TypeAlias = Sequence[tuple[Any, float]]  # each with its probability
# A player's actions in the order of their sequences, and the sequence of the first. A walker
# that numbers no sequences gives 0 for that.
Actions: TypeAlias = tuple[Sequence[Any], int]
SITS_OUT: Actions = ((None,), -1)  # of a player who has no part in a simultaneous move
# States to visit, each with every player's last sequence and the product of chance's probabilities.
Children: TypeAlias = Iterator[tuple[Any, tuple[int, ...], float]]


class Walker(abc.ABC):
    """The depth-first walk. A subclass says what to record at each kind of state.

    States are visited in preorder, with a state's moves in order. Each method is told the state's
    `level`, which is its depth in a `Histories` table: there a simultaneous move takes one level
    for each player who takes part in it.

    A child is asked for only when all below the one before has been visited. So a subclass can
    prune, by overriding `after_actions` and `after_outcomes`.
    """

    def __init__(self, rules: StateFunctions, name: str) -> None:
        self.rules, self.name = rules, name

    @abc.abstractmethod
    def leaf(
        self, state: Any, is_terminal: bool, sequences: tuple[int, ...], chance: float, level: int
    ) -> None:
        """Record a state where the game ends, or where the decisions allowed have run out.

        `sequences` holds each player's last sequence, and `chance` the product of chance's
        probabilities on the way.
        """

    @abc.abstractmethod
    def decision(self, state: Any, player: int, parent: int, level: int) -> Actions:
        """Record a state where one player moves, whose last sequence is `parent`."""

    @abc.abstractmethod
    def simultaneous(self, state: Any, sequences: tuple[int, ...], level: int) -> list[Actions]:
        """Record a simultaneous move, and give each player's actions, or `SITS_OUT`."""

    @abc.abstractmethod
    def chance(self, state: Any, outcomes: Outcomes, level: int) -> None:
        """Record a state where chance moves."""

    @abc.abstractmethod
    def check_size(self, seen: int, visited: int) -> int:
        """Raise if the tree is too large, and return the count after which to check again.

        `seen` counts the states that were visited, and those that are known to follow.
        """

    def after_actions(
        self, state: Any, player: int, options: Actions, sequences: tuple[int, ...], chance: float
    ) -> Children:
        """The children to visit where one player moves."""
        (actions, sequence), child_of, own = options, self.rules.child, [*sequences]
        for action in actions:
            if sequence:
                own[player], sequence = sequence, sequence + 1
                sequences = tuple(own)
            yield child_of(state, action), sequences, chance

    def after_outcomes(
        self, state: Any, outcomes: Outcomes, sequences: tuple[int, ...], chance: float
    ) -> Children:
        """The children to visit where chance moves."""
        child_of = self.rules.child
        for outcome, odds in outcomes:
            yield child_of(state, outcome), sequences, chance * odds

    def _after_joint_moves(
        self, state: Any, options: list[Actions], sequences: tuple[int, ...], chance: float
    ) -> Children:
        moves = itertools.product(*[own for own, _ in options])
        afters = itertools.product(*map(_sequences_after, options, sequences))
        for move, after in zip(moves, afters, strict=True):
            yield self.rules.joint_child(state, move), after, chance

    def run(self, decisions: int | None = None) -> int:
        """Walk to the end of every line, or so many decisions deep. Returns the count of visits."""
        rules, players = self.rules, tuple(range(self.rules.num_players))
        # This loop runs for each of millions of states, so its lookups are done beforehand.
        player_of, leaf, decision = rules.player, self.leaf, self.decision
        seen, visited, next_check, depth_check = 1, 0, 0, _LONG_LINE

        # Each entry: the children of one state that are still to come, the moves that lead to them,
        # their level, and their decisions left (negative if there is no limit).
        root: Children = iter([(rules.root, (0,) * len(players), 1)])
        stack = [(root, 0, 0, -1 if decisions is None else decisions)]
        while stack:
            children, depth, level, left = stack[-1]
            for state, sequences, chance in children:
                player, visited = player_of(state), visited + 1
                if player != TERMINAL and left:
                    break
                leaf(state, player == TERMINAL, sequences, chance, level)
            else:
                stack.pop()
                continue

            depth += 1
            if depth > depth_check:
                self._check_line(state, depth, left)
                depth_check = MAX_DEPTH
            if player in players:
                own = decision(state, player, sequences[player], level)
                children = self.after_actions(state, player, own, sequences, chance)
                width, level, left = len(own[0]), level + 1, left - 1
            elif player == CHANCE:
                self.chance(state, outcomes := rules.chance_outcomes(state), level)
                children = self.after_outcomes(state, outcomes, sequences, chance)
                width, level = len(outcomes), level + 1
            elif player == SIMULTANEOUS:
                options = self.simultaneous(state, sequences, level)
                children = self._after_joint_moves(state, options, sequences, chance)
                width = math.prod([len(actions) for actions, _ in options])
                level, left = level + len(options) - options.count(SITS_OUT), left - 1
            else:
                raise ValueError(
                    f"the player to move is {player!r} at {state!r}; it must be from 0 to "
                    f"{len(players) - 1}, CHANCE, SIMULTANEOUS or TERMINAL"
                )
            # The size is checked before the children are made, since there may be very many.
            if (seen := seen + width) > next_check:
                next_check = self.check_size(seen, visited)
            stack.append((children, depth, level, left))
        return visited

    def _check_line(self, state: Any, depth: int, left: int) -> None:
        """Raise if the line of play through this state is, or will become, too long."""
        if depth > MAX_DEPTH:
            raise too_deep(self.name)
        rules = self.rules._replace(root=state)
        check_ending(rules if left < 0 else depth_limited(rules, left), self.name, depth)


def _sequences_after(options: Actions, parent: int) -> Sequence[int]:
    """The sequences of a player's actions. One who sits out stays at `parent`."""
    actions, first = options
    return (parent,) if options is SITS_OUT else range(first, first + len(actions))


def checked_probabilities(outcomes: Outcomes, state: Any) -> list[float]:
    """The probabilities of chance's outcomes at a state, if they are a distribution."""
    try:
        probabilities = [probability for _, probability in outcomes]
        mass = math.fsum(probabilities)
    except (TypeError, ValueError):
        raise ValueError(f"chance needs (outcome, probability) pairs at {state!r}") from None
    if not abs(mass - 1) <= CHANCE_TOLERANCE:
        raise ValueError(f"chance's probabilities sum to {mass:.9g}, not 1, at {state!r}")
    if min(probabilities) < 0:
        raise ValueError(f"chance has the negative probability {min(probabilities)} at {state!r}")
    return probabilities


def bad_payoffs(payoffs: object, state: Any) -> ValueError:
    return ValueError(f"payoffs must be one number per player, but are {payoffs!r} at {state!r}")


def list_histories(rules: StateFunctions, name: str, histories: int) -> Histories:
    """The table of a game that `walk_tree` has checked, with the same sequences and terminals.

    Args:
        rules: the game.
        name: the game's, for messages.
        histories: how many `walk_tree` counted.
    """
    with progress(f"listing the histories of {name}") as update:
        walker = _TableWalker(rules, name, histories, PacedProgress(update))
        if walker.run() != histories:
            raise walker.changed()
        return walker.table.finish(list(walker.names))


class _TableWalker(Walker):
    """Records every history. It trusts the rules, which an earlier walk has checked."""

    def __init__(self, rules: StateFunctions, name: str, total: int, shown: PacedProgress) -> None:
        super().__init__(rules, name)
        self.total, self.shown, self.table = total, shown, HistoriesBuilder()
        self.known: list[dict[Hashable, Actions]] = [{} for _ in range(rules.num_players)]
        self.num_sequences = [1] * rules.num_players
        self.names: dict[str, int] = {}  # the place of each outcome's name

    def leaf(
        self, state: Any, is_terminal: bool, sequences: tuple[int, ...], chance: float, level: int
    ) -> None:
        self.table.add((level, TERMINAL, 0, 0))

    def decision(self, state: Any, player: int, parent: int, level: int) -> Actions:
        key = self.rules.infoset(state, player)
        if (found := self.known[player].get(key)) is None:
            found = self.rules.actions(state, player), self.num_sequences[player]
            self.known[player][key] = found
            self.num_sequences[player] += len(found[0])
        self.table.add((level, player, len(found[0]), found[1]))
        return found

    def simultaneous(self, state: Any, sequences: tuple[int, ...], level: int) -> list[Actions]:
        # The players move in turn, each at one node for every choice of those before.
        options: list[Actions] = [SITS_OUT] * len(sequences)
        copies = 1
        for player in range(len(sequences)):
            if self.rules.actions(state, player):
                actions, first = options[player] = self.decision(state, player, 0, level)
                self.table.add((level, player, len(actions), first) * (copies - 1))
                level, copies = level + 1, copies * len(actions)
        return options

    def chance(self, state: Any, outcomes: Outcomes, level: int) -> None:
        self.table.add_chance(level, [odds for _, odds in outcomes])
        for outcome, _ in outcomes:
            name = self.rules.outcome_name(state, outcome)
            self.table.outcomes.append(self.names.setdefault(name, len(self.names)))

    def check_size(self, seen: int, visited: int) -> int:
        if seen > self.total:
            raise self.changed()
        return min(self.shown.report(seen, self.total, is_exact=True), self.total)

    def changed(self) -> ValueError:
        name = self.name
        return ValueError(f"the rules of {name} have changed since it was loaded: load it again")
