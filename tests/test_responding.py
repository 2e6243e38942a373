import pytest
from poker import merged_leduc, small_turn
from trees import flat

import jaxcfr


def at(result, *iterations):
    return [check.nash_conv for check in result.history if check.iteration in iterations]


def test_cfr_br_follows_the_reference_curves(kuhn):
    # Ties are broken differently there, so the figures agree only roughly.
    found = at(jaxcfr.solve(kuhn, "cfr-br", 1000), 10, 100, 1000)
    assert found == pytest.approx([0.146, 0.037, 0.0094], rel=0.35)
    found = at(jaxcfr.solve(merged_leduc(), "cfr-br", 1000), 10, 100, 1000)
    assert found == pytest.approx([1.55, 0.39, 0.098], rel=0.25)


@pytest.mark.parametrize("seat", [0, 1])
def test_one_seat_learns_as_it_does_in_a_run_of_both(kuhn, seat):
    one, both = (
        jaxcfr.solve(kuhn, jaxcfr.cfr_br(seat=seat), 2000),
        jaxcfr.solve(kuhn, "cfr-br", 2000),
    )
    assert one.policy.probabilities[seat] == pytest.approx(both.policy.probabilities[seat])
    assert one.exploitability < 0.01 and both.nodes_touched == 2 * one.nodes_touched


def test_the_responder_plays_a_best_response_to_the_current_strategy(kuhn):
    before, after = (jaxcfr.solve(kuhn, "cfr-br(seat=0)", count).current_policy for count in (7, 8))
    faced = {0: before.to_dict()[0], 1: after.to_dict()[1]}
    assert jaxcfr.evaluate(kuhn, faced).gains[1] == pytest.approx(0, abs=1e-12)
    assert jaxcfr.evaluate(kuhn, before).gains[1] > 0.01


@pytest.mark.parametrize(("guard", "expected"), [(False, 0.052), (True, 0.076)])
def test_zero_reach_on_leduc(guard, expected):
    result = jaxcfr.solve(merged_leduc(), jaxcfr.zero_reach(guard=guard, alternating=False), 1000)
    assert result.nash_conv == pytest.approx(expected, rel=0.03)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["cfr-br(rule='cfr+')", "zero-reach(guard=true)"])
def test_streets_converge_like_the_game_written_out(algorithm):
    game = jaxcfr.load(small_turn(isomorphism=False))
    staged = jaxcfr.solve(game, algorithm, 300, dtype="float64")
    plain = jaxcfr.solve(game.with_payoffs(game.payoffs), algorithm, 300)
    assert staged.exploitability == pytest.approx(plain.exploitability, rel=0.5)
    assert staged.exploitability < at(staged, 10)[0] / 2 / 5


@pytest.mark.parametrize("algorithm", ["cfr-br(rule=dcfr,seat=1)", "zero-reach(guard=true)"])
def test_resuming_gives_the_same_bits(kuhn, tmp_path, algorithm):
    jaxcfr.solve(kuhn, algorithm, 40, checkpoint=tmp_path / "run")
    resumed = jaxcfr.solve(kuhn, iterations=90, resume=tmp_path / "run")
    assert flat(resumed.policy.to_dict()) == flat(
        jaxcfr.solve(kuhn, algorithm, 90).policy.to_dict()
    )


@pytest.mark.parametrize("algorithm", ["cfr-br", "zero-reach", "rbp", "brp"])
def test_other_games_are_refused_by_name(load, algorithm):
    with pytest.raises(ValueError, match=rf"{algorithm} needs two players, and kuhn\(players=3\)"):
        jaxcfr.solve(load("kuhn(players=3)"), algorithm)
    with pytest.raises(
        ValueError, match=rf"{algorithm} needs payoffs of constant sum.*chicken.*Use cfr"
    ):
        jaxcfr.solve(load("chicken"), algorithm)


@pytest.mark.parametrize(
    ("algorithm", "message"),
    [
        ("cfr-br(seat=2)", "seat must be 0, 1"),
        ("cfr-br(rule=rbp)", "rule must be an update rule"),
        ("zero-reach(guard=1)", "guard must be true or false"),
        ("rbp(plus=1)", "plus must be true or false"),
        ("brp(threshold=0)", "threshold must be a number of at least 1"),
    ],
)
def test_bad_settings(kuhn, algorithm, message):
    with pytest.raises(ValueError, match=message):
        jaxcfr.solve(kuhn, algorithm)
