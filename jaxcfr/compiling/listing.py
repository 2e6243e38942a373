"""List a game's histories by walking its rules again, which `load` has checked by then."""

from array import array
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from jaxcfr.compiling.histories import Histories
from jaxcfr.compiling.rules import CHANCE, SIMULTANEOUS, TERMINAL, Rules
from jaxcfr.compiling.watching import Pace
from jaxcfr.progress import progress


def list_histories(rules: Rules, name: str, histories: int) -> Histories:
    """Visit the histories in the order of `walk`, so that sequences and terminals match its own.

    Args:
        histories: how many `walk` counted.
    """
    with progress(f"listing the histories of {name}") as update:
        return _list(rules, name, histories, Pace(update))


def _list(rules: Rules, name: str, histories: int, pace: Pace) -> Histories:
    players = range(rules.num_players)
    known: list[dict[Hashable, tuple[Sequence[Any], int]]] = [{} for _ in players]
    num_sequences = [1] * len(players)
    names: dict[str, int] = defaultdict(lambda: len(names))
    columns, probabilities = array("i"), array("d")
    terminals = states = next_report = 0

    def visit(state: Any, player: int) -> tuple[Sequence[Any], int]:
        """The infoset's actions in their recorded order, and the sequence of the first."""
        key = rules.infoset(state, player)
        if (found := known[player].get(key)) is None:
            found = known[player][key] = (rules.actions(state, player), num_sequences[player])
            num_sequences[player] += len(found[0])
        return found

    # Each entry: a state, its depth, the outcome that led to it with its probability, and within
    # a simultaneous move the actions chosen so far and those who have yet to choose.
    stack: list[tuple[Any, int, int, float, Any]] = [(rules.root, 0, 0, 1, None)]
    while stack and states <= histories:
        state, depth, outcome, probability, joint = stack.pop()
        mover = SIMULTANEOUS if joint else rules.player(state)
        states += not joint
        children: list[tuple[Any, int, int, float, Any]] = []
        if mover == TERMINAL:
            index, terminals = terminals, terminals + 1
            if states > next_report:
                next_report = pace.report(states, histories, is_exact=True)
        elif mover == CHANCE:
            index = 0
            for move, odds in rules.chance_outcomes(state):
                named = names[rules.outcome_name(state, move)]
                children.append((rules.child(state, move), depth + 1, named, odds, None))
        elif mover == SIMULTANEOUS:
            if not joint:
                joint = {}, [(p, *visit(state, p)) for p in players if rules.actions(state, p)]
            chosen: dict[int, Any] = joint[0]
            waiting = joint[1]
            if not waiting:
                child = rules.joint_child(state, tuple(chosen.get(p) for p in players))
                stack.append((child, depth, outcome, probability, None))
                continue
            mover, actions, index = waiting[0]
            children = [
                (state, depth + 1, 0, 1, (chosen | {mover: a}, waiting[1:])) for a in actions
            ]
        else:
            actions, index = visit(state, mover)
            children = [(rules.child(state, a), depth + 1, 0, 1, None) for a in actions]
        columns.extend((depth, mover, len(children), index, outcome))
        probabilities.append(probability)
        stack += reversed(children)
    if states != histories:
        raise ValueError(f"the rules of {name} have changed since it was loaded: load it again")
    return Histories.from_preorder(columns, probabilities, list(names))
