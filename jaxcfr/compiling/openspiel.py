"""Read OpenSpiel games as rules. OpenSpiel is imported only when one is asked for."""

import contextlib
import dataclasses
import functools
import sys
from collections.abc import Iterator, Sequence
from typing import Any

from jaxcfr.compiling.histories import Histories
from jaxcfr.compiling.listing import list_histories
from jaxcfr.compiling.rules import CHANCE, Rules
from jaxcfr.compiling.tree import Outline, Tree
from jaxcfr.compiling.walk import walk
from jaxcfr.specs import unknown


def is_openspiel_game(game: object) -> bool:
    return "pyspiel" in sys.modules and isinstance(game, sys.modules["pyspiel"].Game)


def load_openspiel(text: str) -> Any:
    """The `pyspiel.Game` for a game string."""
    try:
        import pyspiel
    except ImportError:
        raise ValueError(
            f"openspiel:{text} needs OpenSpiel: install jaxcfr's 'openspiel' extra"
        ) from None
    try:
        parameters = pyspiel.game_parameters_from_string(text)
        if parameters.get("name", "").startswith("python_"):
            import open_spiel.python.games  # noqa: F401  (registers them)
        _check_names(parameters, {kind.short_name: kind for kind in pyspiel.registered_games()})
        return pyspiel.load_game(text)
    except (RuntimeError, IndexError, TypeError, OverflowError) as error:
        raise ValueError(f"OpenSpiel cannot load {text!r}: {error}") from None


def _check_names(parameters: dict[str, Any], kinds: dict[str, Any]) -> None:
    # OpenSpiel would print its own copy of these errors to the terminal.
    name = parameters.get("name", "")
    if name not in kinds:
        raise unknown("OpenSpiel game", name, sorted(kinds))
    valid = sorted(kinds[name].parameter_specification)
    for key, value in parameters.items():
        if key != "name" and key not in valid:
            raise unknown(f"parameter of {name}", key, valid)
        if isinstance(value, dict):
            _check_names(value, kinds)


def walk_openspiel(game: Any, max_histories: int, witnesses: list[list[Any]] | None = None) -> Tree:
    """Walk an OpenSpiel game; see `walk`."""
    name = openspiel_name(game)
    with playing(game) as rules:
        if not game.get_type().provides_information_state_string:
            raise ValueError(f"{name} gives no information-state strings, so it has no infosets")
        tree = walk(rules, name, max_histories, witnesses)
    # The game can be sent to another process, unlike the methods of its states.
    again = functools.partial(_list_histories, game, tree.histories)
    return dataclasses.replace(tree, list_histories=again)


def _list_histories(game: Any, histories: int) -> Histories:
    with playing(game) as rules:
        return list_histories(rules, openspiel_name(game), histories)


def openspiel_name(game: Any) -> str:
    return f"openspiel:{game}".removesuffix("()")


@contextlib.contextmanager
def playing(game: Any) -> Iterator[Rules]:
    """The game's rules, for a block in which OpenSpiel's errors become a `ValueError`."""
    name, kind = openspiel_name(game), game.get_type()
    if kind.chance_mode == kind.ChanceMode.SAMPLED_STOCHASTIC:
        raise ValueError(f"{name} samples its chance events instead of listing them")
    if kind.dynamics == kind.Dynamics.MEAN_FIELD:
        raise ValueError(f"{name} is a mean-field game, which has no finite tree")
    try:
        yield _rules(game)
    except sys.modules["pyspiel"].SpielError as error:
        raise ValueError(f"OpenSpiel failed while playing {name}: {error}") from None


def witness_states(tree: Outline) -> list[list[Any]]:
    """For each player, one OpenSpiel state of each infoset."""
    if tree.openspiel is None:
        raise ValueError(f"{tree.name} did not come from OpenSpiel; load it as 'openspiel:...'")
    witnesses: list[list[Any]] = [[] for _ in tree.players]
    walk_openspiel(tree.openspiel, sys.maxsize, witnesses)
    return witnesses


def _rules(game: Any) -> Rules:
    root = game.new_initial_state()
    methods = type(root)

    def joint_child(state: Any, actions: tuple[int | None, ...]) -> Any:
        child = state.clone()
        child.apply_actions([action or 0 for action in actions])  # 0 for those who sit out
        return child

    def action_names(state: Any, player: int, actions: Sequence[int]) -> tuple[str, ...]:
        names = tuple([state.action_to_string(player, action) for action in actions])
        if len(set(names)) == len(names):
            return names
        return tuple(f"{name} #{action}" for name, action in zip(names, actions, strict=True))

    return Rules(
        root=root,
        num_players=game.num_players(),
        player=methods.current_player,
        actions=methods.legal_actions,
        infoset=methods.information_state_string,
        chance_outcomes=methods.chance_outcomes,
        child=methods.child,
        joint_child=joint_child,
        payoffs=methods.returns,
        action_names=action_names,
        outcome_name=lambda state, outcome: state.action_to_string(CHANCE, outcome),
        num_action_ids=game.num_distinct_actions(),
        openspiel=game,
    )
