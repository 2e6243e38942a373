"""Re-solving: the published example, safety in the whole game, and one answer on every operator."""

import functools
import json

import jax
import numpy as np
import pytest
import typer
from test_histories import LOCKS, spot
from trees import as_rules, chance, leaf, move, random_policy, random_tree
from typer.testing import CliRunner
from unoptimised import unoptimised_compiles  # noqa: F401

import jaxcfr
from jaxcfr.cli.resolve import resolve as command
from jaxcfr.subgames.resolving import gadget, resolve

SAFE = ["resolve", "max-margin"]
RIVER = spot("9s8s4h2sKd", oop="AA,KQs:0.5,76s", ip="QQ:0.7,AKs,T7s", bets="30%", raises="a")


def won(amount):
    return leaf(amount, -amount)


@functools.cache
def coin_toss():
    def side(name, price, other):
        guess = move(1, "guess", **{name: won(-1), other: won(1)}, forfeit=won(1))
        return move(0, name, sell=won(price), play=guess)

    game = jaxcfr.load(
        chance((0.5, side("heads", 0.5, "tails")), (0.5, side("tails", -0.5, "heads")))
    )
    return game, {
        0: {"heads": {"sell": 1 / 4, "play": 3 / 4}, "tails": {"sell": 1 / 2, "play": 1 / 2}},
        1: {"guess": {"heads": 1 / 2, "tails": 1 / 4, "forfeit": 1 / 4}},
    }


def rough_policy(game, seed=0):
    """Far from uniform, and the same for hands that differ only by merged suits."""
    rng = np.random.default_rng(seed)
    weights = [rng.uniform(0.1, 1, shape) ** 3 for shape in game.shapes]
    if getattr(game.outline, "structure", None) and game.outline.structure.num_symmetries > 1:
        weights = [np.array(w) for w in as_rules(game).completed(weights)]
    arrays = (d.normalise(w) for d, w in zip(game.outline.players, weights, strict=True))
    return jaxcfr.Policy(tuple(arrays), game.names)


def rivals_best(game, policy, player):
    measured = jaxcfr.evaluate(game, policy)
    return measured.values[1 - player] + measured.gains[1 - player]


def written_out(game):
    """The same game as a plain tree, with a row for each pair of hands."""
    return game.with_payoffs(game.payoffs)


def test_max_margin_on_the_coin_toss():
    found = resolve(*coin_toss(), "play", 1, "max-margin", target=1e-9)
    new = found.policy.to_dict()
    assert list(new[1]["guess"].values()) == pytest.approx([5 / 8, 3 / 8, 0], abs=1e-6)
    assert new[0] == coin_toss()[1][0]
    assert found.margins == pytest.approx({"heads play": 0.25, "tails play": 0.25}, abs=1e-6)
    assert (found.risk, found.result.values[1]) == pytest.approx((0, 0.25), abs=1e-6)


def test_unsafe_solving_always_guesses_heads():
    built = gadget(*coin_toss(), ["guess"], 1, "unsafe")
    solved = jaxcfr.solve_exact(built.game).policy
    assert built.splice(solved).to_dict()[1]["guess"]["heads"] == pytest.approx(1)
    assert built.margins(solved) == pytest.approx({"heads play": 1, "tails play": -0.5})
    assert built.risk(solved) == pytest.approx(0.25)


def test_a_resolved_leduc_is_less_exploitable_and_the_run_resumes(leduc, tmp_path):
    def inside(name):
        return name[3:].startswith("bet raise call / Ks")

    blueprint, path = rough_policy(leduc), tmp_path / "gadget.npz"
    arguments = leduc, blueprint, "bet raise call / Ks", 1, "max-margin"
    early = resolve(*arguments, iterations=3, checkpoint=path)
    found = resolve(*arguments, target=1e-5, resume=path)
    assert [check.iteration for check in found.result.history[:3]] == [1, 2, 3]
    assert early.margin < found.margin == pytest.approx(found.result.values[1], abs=2e-5)
    assert jaxcfr.exploitability(leduc, found.policy) < jaxcfr.exploitability(leduc, blueprint)
    old, new = blueprint.to_dict(), found.policy.to_dict()
    changed = {(p, name) for p in old for name in old[p] if old[p][name] != new[p][name]}
    assert changed == {(1, name) for name in old[1] if inside(name)}

    # The textbook gadget, where the rival picks a hand, solved by linear programming.
    plain = gadget(written_out(leduc), old, inside, 1, "max-margin")
    assert found.margin == pytest.approx(jaxcfr.solve_exact(plain.game).values[1], abs=2e-5)
    with pytest.raises(ValueError, match="another game"):
        resolve(leduc, rough_policy(leduc, 1), *arguments[2:], resume=path)


@pytest.mark.slow
def test_a_river_has_the_margins_of_the_spot_written_out():
    game = jaxcfr.load(RIVER)
    blueprint = rough_policy(game)
    found = resolve(game, blueprint, "check bet30", 0, "max-margin", target=1e-3)
    plain = gadget(written_out(game), blueprint.to_dict(), "check bet30", 0, "max-margin")
    assert found.margin == pytest.approx(jaxcfr.solve_exact(plain.game).values[0], abs=2e-3)
    inside = jaxcfr.uniform_policy(plain.game).to_dict()
    inside[0] = {name: found.policy.to_dict()[0][name] for name in inside[0]}
    assert found.margins == pytest.approx(plain.margins(inside), abs=1e-9)
    assert found.margin > 0 and found.risk == 0


def check_safety(game, blueprint, subgame, player, solve):
    """Whatever is spliced in, `risk` bounds the loss, and a solved safe gadget has none."""
    before, margins = rivals_best(game, blueprint, player), {}
    for method in [*SAFE, "unsafe"]:
        built = gadget(game, blueprint, subgame, player, method)
        solved, tolerance = solve(built.game)
        for policy in (jaxcfr.uniform_policy(built.game), solved):
            after = rivals_best(game, built.splice(policy), player)
            assert after <= before + built.risk(policy) + 1e-9
        margins[method] = min(built.margins(solved).values())
        assert method == "unsafe" or built.risk(solved) <= tolerance
    assert margins["max-margin"] >= max(margins.values()) - tolerance


def exactly(game):
    return jaxcfr.solve_exact(game).policy, 1e-7


def test_safety_in_kuhn_with_two_ways_in_per_card(kuhn):
    check_safety(kuhn, rough_policy(kuhn), lambda name: " " in name, 1, exactly)


def test_the_gadgets_nash_conv_bounds_the_risk(kuhn):
    blueprint = jaxcfr.solve_exact(kuhn).policy
    built = gadget(kuhn, blueprint, lambda name: " " in name, 1)
    poor = jaxcfr.solve_exact(built.game).policy.to_dict()
    poor[1] = jaxcfr.uniform_policy(built.game).to_dict()[1]
    loss = rivals_best(kuhn, built.splice(poor), 1) - rivals_best(kuhn, blueprint, 1)
    assert 0 < loss <= built.risk(poor) <= jaxcfr.nash_conv(built.game, poor) + 1e-9


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_safety_in_random_trees(seed):
    game = jaxcfr.load(random_tree(seed, depth=6, zero_sum=True))
    blueprint, closed = random_policy(game, seed), 0
    names = {*game.infosets(0), *game.infosets(1)}
    for start in sorted({name[:3] for name in names}, reverse=True):
        try:
            gadget(game, blueprint, subgame := [n for n in names if n.startswith(start)], seed % 2)
        except ValueError as error:
            assert "not closed" in str(error)
        else:
            closed += 1
            check_safety(game, blueprint, subgame, seed % 2, exactly)
            break
    if not closed:
        check_safety(game, blueprint, names, seed % 2, exactly)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "subgame", "player"),
    [
        ("openspiel:leduc_poker", "Call Raise Call", 1),
        ("leduc", "check check", 0),
        ("leduc", lambda name: "/" in name, 1),
        ("liars_dice(sides=3)", "1x1 1x3", 0),
        ([[1, -2, 0], [-3, 4, 1]], "", 1),
    ],
)
def test_safety_in_named_games(spec, subgame, player):
    game = jaxcfr.load(spec)
    check_safety(game, rough_policy(game), subgame, player, exactly)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stated", "line", "player"),
    [
        (spot("9s8s4s2s", locks=LOCKS), "check check", 0),
        (spot("9s8s4s2s"), "check check 3d", 1),
        (spot("9s8s4hKs"), "check allin", 0),
        (spot("9s8s4hKs"), "check allin", 1),
        (spot("9s8s4s", oop="AKs,77", ip="AQs:0.5,TT"), "check check 2d check", 1),
    ],
)
def test_safety_in_spots(stated, line, player):
    game = jaxcfr.load(stated)
    check_safety(
        game,
        rough_policy(game),
        line,
        player,
        lambda g: (jaxcfr.solve(g, target=1e-3).policy, 2e-3),
    )


def test_a_merged_turn_has_the_margins_of_an_unmerged_one():
    merged, whole = (
        jaxcfr.load(spot("9s8s4h2h", oop="AA,KdQc,KcQd", isomorphism=x)) for x in (True, False)
    )
    margins = []
    for game in (merged, whole):
        built = gadget(game, jaxcfr.uniform_policy(game), "check check Kd", 1)
        always_first = [
            np.broadcast_to(n.is_first[:, None], shape)
            for n, shape in zip(built.game.numberings, built.game.shapes, strict=True)
        ]
        margins.append(built.margins(jaxcfr.Policy(tuple(always_first), built.game.names)))
    assert merged.outline.structure.num_symmetries == 2
    assert margins[0] == pytest.approx(margins[1])
    assert "KcQd check check Kd" in margins[0] and "KdQc check check Kd" not in margins[0]


@pytest.mark.slow
def test_more_bet_sizes_widen_the_margin():
    game = jaxcfr.load(RIVER)
    arguments = game, rough_policy(game), "check", 1, "max-margin"
    richer = resolve(*arguments, target=1e-3, bets={"oop": "30%", "ip": "30%,60%,a"})
    assert richer.margin >= resolve(*arguments, target=1e-3).margin - 2e-3
    exact = jaxcfr.solve_exact(richer.gadget.game)
    assert richer.margin == pytest.approx(exact.values[1], abs=2e-3)
    shown = richer.view()
    assert shown.actions == ("check", "bet30", "bet60", "allin")
    with pytest.raises(ValueError, match="other bet sizes"):
        _ = richer.policy


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["cfr-br", "rbp", "brp"])
@pytest.mark.parametrize(("spec", "line"), [("leduc", "check check / Js"), (RIVER, "check")])
def test_other_solvers_take_a_gadget(spec, line, algorithm):
    game = jaxcfr.load(spec)
    found = resolve(game, rough_policy(game), line, 1, algorithm=algorithm, iterations=2000)
    assert found.result.exploitability < found.result.history[0].exploitability / 20
    assert found.result.nodes_touched > 0


def test_a_holdem_gadget_holds_no_matrix_of_hands():
    game = jaxcfr.load(RIVER)
    built = gadget(game, rough_policy(game), "check bet30", 0, "max-margin")
    assert all(
        np.ndim(leaf) < 2 or leaf.shape[-2:] != (16, 16) for leaf in jax.tree.leaves(built.game)
    )


def test_the_blueprint_stays_where_the_player_never_comes(kuhn):
    blueprint = random_policy(kuhn, 0)
    blueprint[0]["K"] = {"check": 0, "bet": 1}
    built = gadget(kuhn, blueprint, "check bet", 0)
    new = built.splice(jaxcfr.uniform_policy(built.game)).to_dict()[0]
    assert new["K check bet"] == blueprint[0]["K check bet"]
    assert new["Q check bet"] == {"fold": 0.5, "call": 0.5}


@pytest.mark.parametrize(
    ("spec", "subgame", "options", "message"),
    [
        ("kuhn", ["K check"], {}, "not closed: player 0's infoset '. check bet'"),
        ("kuhn", ["A check"], {}, "kuhn has no infoset 'A check'"),
        ("kuhn", "check raise", {}, "'raise' is not an action after 'check': check, bet"),
        ("kuhn", "bet fold", {}, "the subgame is empty"),
        ("kuhn", 3, {}, "a line of play, a list of infosets or a predicate"),
        ("kuhn", "check", {"method": "maxmargin"}, "Did you mean max-margin"),
        ("kuhn", "check", {"player": 2}, "player must be from 0 to 1"),
        ("kuhn", "check", {"bets": "a"}, "for hold'em spots"),
        ("kuhn(players=3)", "check", {}, "re-solving needs two players"),
        ("stag_hunt", "", {}, "re-solving needs payoffs of constant sum"),
        ("leduc", ["Ks check"], {}, "has 'Ks check' but not 'Js check'"),
        ("leduc", "check call", {}, "no decision of leduc follows the line"),
        (RIVER, ["AsAh"], {}, "by its line"),
        (RIVER, "check check", {}, "the hand is over"),
    ],
)
def test_bad_input_is_refused_with_its_cause(load, spec, subgame, options, message):
    with pytest.raises(ValueError, match=message):
        resolve(load(spec), jaxcfr.uniform_policy(load(spec)), subgame, **{"player": 0, **options})


def test_a_subgame_that_is_never_reached_is_refused():
    game, blueprint = coin_toss()
    selling = {**blueprint, 0: {side: {"sell": 1} for side in blueprint[0]}}
    with pytest.raises(ValueError, match="player 0's blueprint never leads into"):
        resolve(game, selling, "play", 0)
    with pytest.raises(ValueError, match="no range to play against"):
        resolve(game, selling, "play", 1, "unsafe")


def test_a_resolution_made_by_hand_guards_its_inputs(tmp_path):
    table, blueprint = tmp_path / "game.csv", tmp_path / "blueprint.json"
    table.write_text("1,-2\n-3,4\n")
    game = jaxcfr.load(table)
    jaxcfr.export_policy(jaxcfr.uniform_policy(game), blueprint)
    built = gadget(game, blueprint, "", 1)
    found = jaxcfr.Resolution(built, jaxcfr.solve(built.game, iterations=1))
    for path, name in [(table, "the game"), (blueprint, "the blueprint")]:
        with pytest.raises(ValueError, match=f"would overwrite {name}"):
            found.save(path)


def test_the_command_writes_a_policy_of_the_whole_game(leduc, tmp_path):
    app = typer.Typer()
    app.command()(command)
    out, export = tmp_path / "new.npz", tmp_path / "new.json"
    words = ["leduc", "uniform", "--player", "1", "--method", "max-margin", "--json"]
    files = ["--out", str(out), "--export", str(export)]
    ran = CliRunner().invoke(app, [*words, *files, "--line", "bet raise call / Ks"])
    record = json.loads(ran.stdout)
    assert record["least_margin"] == min(record["margins"].values()) > 0
    for path in (out, export):
        measured = jaxcfr.evaluate(leduc, jaxcfr.load_policy(leduc, path))
        assert measured.values == pytest.approx(record["values"])
    assert record["values"][1] > jaxcfr.expected_values(leduc, jaxcfr.uniform_policy(leduc))[1]
    assert record["exploitability"] <= record["blueprint_exploitability"]
    with pytest.raises(ValueError, match="no run to resume: warm start"):
        jaxcfr.solve(leduc, resume=out)
    clash = [*words, "--line", "check", "--export", str(export), "--checkpoint", str(export)]
    assert "would overwrite --checkpoint" in str(CliRunner().invoke(app, clash).exception)
    assert "one of --line" in str(CliRunner().invoke(app, words).exception)


@pytest.mark.lengthy
def test_the_command_gives_a_subgame_other_sizes(tmp_path):
    app, path, export = typer.Typer(), tmp_path / "spot.toml", tmp_path / "new.json"
    app.command()(command)
    path.write_text('board="9s8s4h2sKd"\npot=100\nstack=90\noop="QQ"\nip="AA,76o"\nbets="10%"')
    words = [str(path), "uniform", "--player", "1", "--line", "check", "--method", "unsafe"]
    words += ["--bets", '{oop="", ip="a"}', "--raises", "", "--show", ""]
    ran = CliRunner().invoke(app, [*words, "--json", "--export", str(export)])
    record = json.loads(ran.stdout)
    aces = record["range"]["hands"][0]
    assert aces["strategy"] == pytest.approx({"check": 0, "allin": 1}, abs=1e-3)
    assert json.loads(export.read_text())["policy"]["1"]["AsAh enter"] == aces["strategy"]
    # Bluffs leave a call indifferent: 90 of them for every 190 bets of aces.
    assert record["range"]["frequencies"]["allin"] == pytest.approx(6 / 18 * 280 / 190, abs=0.01)
    assert "exploitability" not in record
    assert "AAAAA" in CliRunner().invoke(app, words).stdout
    for more, message in [
        (["--out", str(tmp_path / "new.npz")], "cannot hold other bet sizes"),
        (["--bets", "{oop=a}"], "a table such as"),
        (["--show", "bet10"], "'bet10' is not an action"),
    ]:
        assert message in str(CliRunner().invoke(app, [*words, *more]).exception)
