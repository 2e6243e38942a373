import re

import numpy as np
import pyspiel
import pytest
from open_spiel.python import policy as spiel_policy
from open_spiel.python.algorithms import exploitability
from trees import flat
from unoptimised import unoptimised_compiles  # noqa: F401

import jaxcfr

GOOFSPIEL = "goofspiel(num_cards=4,imp_info=True,points_order=descending)"
DARK_HEX = "start_at(game=dark_hex(num_rows=3,num_cols=2),history=0;1)"
BATTLESHIP = "battleship(board_width=2,board_height=2,ship_sizes={},ship_values={},num_shots={},{})"

# These have no regrets that tie at zero, where rounding would decide the next strategy.
WITHOUT_TIES = [
    "kuhn_poker",
    "kuhn_poker(players=3)",
    "leduc_poker",
    "leduc_poker(suit_isomorphism=True)",
    "tiny_hanabi",
    "first_sealed_auction(max_value=3)",
    "liars_dice(dice_sides=2)",
    "matrix_brps",
    "matrix_pd",
    "matrix_bos",
    "matching_pennies_3p",
]
WITH_TIES = [
    "kuhn_poker(players=4)",
    GOOFSPIEL,
    f"turn_based_simultaneous_game(game={GOOFSPIEL})",
    "goofspiel(num_cards=3,players=3,imp_info=True,points_order=descending)",
    "liars_dice(dice_sides=3)",
    "sheriff(num_rounds=1)",
    "dark_hex(num_rows=2,num_cols=2)",
    "oshi_zumo(coins=3,size=1,horizon=3)",
    "blotto(coins=4,fields=3)",
    "python_kuhn_poker",
    BATTLESHIP.format("[1]", "[1]", 2, "loss_multiplier=2.0"),
]


def turn_based(game):
    simultaneous = game.get_type().dynamics == pyspiel.GameType.Dynamics.SIMULTANEOUS
    return pyspiel.convert_to_turn_based(game) if simultaneous else game


@pytest.mark.parametrize("text", WITHOUT_TIES)
@pytest.mark.parametrize(
    ("algorithm", "peer"), [("cfr", pyspiel.CFRSolver), ("cfr+", pyspiel.CFRPlusSolver)]
)
def test_iterates_equal_openspiels(load, text, algorithm, peer):
    game = load(f"openspiel:{text}")
    theirs = turn_based(pyspiel.load_game(text))
    solver = peer(theirs)
    ours = []
    jaxcfr.solve(game, algorithm, 6, check_every=1, callback=ours.append)
    same_names = jaxcfr.load(theirs)
    for result in ours:
        solver.evaluate_and_update_policy()
        reference = jaxcfr.Policy.from_openspiel(same_names, solver.average_policy())
        for found, expected in zip(
            result.policy.probabilities, reference.probabilities, strict=True
        ):
            assert found == pytest.approx(expected, abs=1e-10)


@pytest.mark.parametrize("text", WITHOUT_TIES + WITH_TIES)
def test_openspiel_measures_the_same_nash_conv(load, text):
    result = jaxcfr.solve(load(f"openspiel:{text}"), "cfr+", 20)
    theirs = exploitability.nash_conv(pyspiel.load_game(text), result.policy.to_openspiel())
    assert result.nash_conv == pytest.approx(theirs, abs=1e-10)


def test_openspiel_policies_can_be_evaluated():
    theirs = pyspiel.load_game("kuhn_poker(players=3)")
    game = jaxcfr.load(theirs)
    noisy = spiel_policy.TabularPolicy(theirs).copy_with_noise(0.8, 1, np.random.RandomState(0))
    for policy in (noisy, spiel_policy.FirstActionPolicy(theirs)):
        assert jaxcfr.nash_conv(game, policy) == pytest.approx(
            exploitability.nash_conv(theirs, policy)
        )
    native = pyspiel.UniformRandomPolicy(theirs)
    assert jaxcfr.nash_conv(game, native) == pytest.approx(pyspiel.nash_conv(theirs, native))

    back = jaxcfr.Policy.from_openspiel(game, noisy).to_openspiel()
    assert back.action_probability_array[back.state_lookup["2pb"]] == pytest.approx(
        noisy.policy_for_key("2pb")
    )
    with pytest.raises(ValueError, match="another game"):
        jaxcfr.nash_conv(jaxcfr.load("openspiel:leduc_poker"), noisy)


@pytest.mark.parametrize(
    "text",
    [
        "catch(rows=3,columns=2)",
        pytest.param("dark_hex(num_rows=3,num_cols=2)", marks=pytest.mark.slow),
    ],
)
def test_policies_go_both_ways_whatever_names_the_infosets(text):
    game = jaxcfr.load(f"openspiel:{text}")
    result = jaxcfr.solve(game, iterations=3)
    theirs = result.policy.to_openspiel()

    def value(state):
        if state.is_terminal():
            return state.returns()[0]
        moves = state.chance_outcomes() if state.is_chance_node() else theirs(state).items()
        return sum(odds * value(state.child(move)) for move, odds in moves)

    assert value(pyspiel.load_game(text).new_initial_state()) == pytest.approx(result.values[0])
    assert jaxcfr.nash_conv(game, theirs) == pytest.approx(result.nash_conv)


def states(state):
    yield state
    for action in state.legal_actions():
        yield from states(state.child(action))


@pytest.mark.slow
def test_dark_hex_has_an_infoset_for_each_tensor():
    text = "dark_hex(num_rows=3,num_cols=2)"
    game, tensors = jaxcfr.load(f"openspiel:{text}"), [set(), set()]
    for state in states(pyspiel.load_game(text).new_initial_state()):
        if not state.is_terminal():
            ones = np.flatnonzero(state.information_state_tensor())
            tensors[state.current_player()].add(" ".join(map(str, ones)))
    assert [set(game.infosets(player)) for player in (0, 1)] == tensors
    sighted = jaxcfr.uniform_policy(game).to_openspiel()
    sighted.action_probabilities = lambda state, player: {
        state.legal_actions()[len(state.history()) % len(state.legal_actions())]: 1.0
    }
    with pytest.raises(ValueError, match="plays differently within"):
        jaxcfr.Policy.from_openspiel(game, sighted)
    # White has the shorter way across, and wins even as the second player.
    assert jaxcfr.solve(game, target=1e-3).values[0] == pytest.approx(-1, abs=2e-3)


def test_strings_that_forget_give_way_to_tensors(load):
    game = load(f"openspiel:{DARK_HEX}")
    assert all(name.replace(" ", "").isdigit() for name in game.infosets(1))
    assert len(game.outline.history_table) == game.outline.histories
    assert load("openspiel:dark_hex(num_rows=2,num_cols=2)").infosets(0)[0].startswith("..\n..")


def test_perfect_information_needs_no_strings(load):
    game = load("openspiel:catch(rows=3,columns=3)")
    decisions = [
        s for s in states(game.outline.openspiel.new_initial_state()) if s.is_player_node()
    ]
    assert game.infosets(0) == [state.history_str() for state in decisions]
    assert jaxcfr.best_response(game, jaxcfr.uniform_policy(game), 0).value == pytest.approx(1)


@pytest.mark.parametrize("text", ["goofspiel", "goofspiel(num_cards=4,points_order=descending)"])
def test_open_goofspiel_is_told_of_games_that_load(text):
    with pytest.raises(ValueError, match=r"imperfect recall.*imp_info=True") as refusal:
        jaxcfr.load(f"openspiel:{text}")
    advised = re.findall(r"'([\w:]+\(.*?\))'", str(refusal.value))
    assert [jaxcfr.load(spec).num_players for spec in advised] == [2, 2]


def test_dicts_may_use_openspiels_action_numbers(load):
    game = load("openspiel:kuhn_poker")
    by_number = {p: {name: {1: 1.0} for name in game.infosets(p)} for p in (0, 1)}
    policy = jaxcfr.Policy.from_dict(game, by_number).to_dict()
    assert {action for (*_, action), p in flat(policy).items() if p} == {"Bet"}


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("spec", "text"),
    [
        ("kuhn", "kuhn_poker"),
        ("kuhn(players=4)", "kuhn_poker(players=4)"),
        ("leduc", "leduc_poker"),
        pytest.param("leduc(players=3)", "leduc_poker(players=3)", marks=pytest.mark.slow),
        ("liars_dice(sides=4)", "liars_dice(dice_sides=4)"),
        ("liars_dice(dice=2,sides=2)", "liars_dice(numdice=2,dice_sides=2)"),
        ("goofspiel", GOOFSPIEL),
        ("goofspiel(cards=3,order=random)", "goofspiel(num_cards=3,imp_info=True)"),
        (
            "goofspiel(cards=3,players=3,order=ascending)",
            "goofspiel(num_cards=3,players=3,imp_info=True,points_order=ascending)",
        ),
        (
            "goofspiel(cards=3,hidden=false)",
            "goofspiel(num_cards=3,imp_info=False,points_order=descending)",
        ),
        (
            "battleship(width=2,height=2)",
            BATTLESHIP.format("[2]", "[1]", 3, "allow_repeated_shots=False"),
        ),
        (
            "battleship(width=2,height=2,ships=[1,2],values=[1,3],shots=2,repeats=true,loss=2)",
            BATTLESHIP.format("[1;2]", "[1;3]", 2, "loss_multiplier=2.0"),
        ),
    ],
)
def test_catalogue_games_equal_openspiels(spec, text):
    def summary(game):
        """Sizes, and values after Hedge, which is smooth and blind to the order of actions."""
        result = jaxcfr.solve(game, Hedge(), 5)
        sizes = [len(game.infosets(p)) for p in range(game.num_players)]
        return [*sizes, *result.values, *result.evaluation.gains]

    ours, theirs = jaxcfr.load(spec), jaxcfr.load(f"openspiel:{text}")
    # Two dice of two sides fall in four ways, but make three sorted rolls.
    rolls, ways = (3, 4) if "dice=2" in spec else (1, 1)
    assert len(ours.payoffs) * ways**2 == len(theirs.payoffs) * rolls**2
    assert summary(ours) == pytest.approx(summary(theirs), abs=1e-10)


class Hedge(jaxcfr.Rule):
    def update(self, state, feedback):
        total = state + feedback.regrets
        return 50.0**total, total


@pytest.mark.parametrize(
    ("spec", "cards", "decisions", "lines"),
    [("leduc(ranks=5)", 10, 6, 5), ("leduc(raises=1)", 6, 4, 3), ("leduc(suits=1)", 3, 6, 5)],
)
def test_leduc_variants_have_the_infosets_that_counting_gives(spec, cards, decisions, lines):
    game = jaxcfr.load(spec)
    first_round, second_round = cards * decisions, cards * (cards - 1) * lines * decisions
    assert len(game.infosets(0) + game.infosets(1)) == first_round + second_round


def test_leduc_with_several_bet_sizes():
    game = jaxcfr.load("leduc(bets=[[0.5, 2], 4])")
    columns = game.columns(1)
    assert list(columns["Js bet0.5"]) == ["fold", "call", "raise0.5", "raise2"]
    assert list(columns["Js bet2 call / Kh bet"]) == ["fold", "call", "raise"]
    assert np.abs(game.payoffs).max() == 1 + 2 * 2 + 2 * 4
