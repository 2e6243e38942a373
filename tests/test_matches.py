"""Matches: exact leads, honest intervals, duplicate deals, and AIVAT against its definition."""

import itertools
import json

import numpy as np
import pytest
from jaxcfr.games import poker
from scipy import stats
from test_histories import GAMES, compiled
from test_resolving import rough_policy
from trees import chance, expected, leaf, move, random_policy, random_tree
from typer.testing import CliRunner
from unoptimised import optimised, unoptimised_compiles  # noqa: F401

import jaxcfr
from jaxcfr.cli.app import app
from jaxcfr.matches.aivat import gains
from jaxcfr.matches.estimates import Estimate
from jaxcfr.matches.head_to_head import match


@pytest.fixture(scope="module")
def rivals(load):
    return rough_policy(load("leduc"), 1), rough_policy(load("leduc"), 2)


def test_a_lead_of_0_091_can_be_insignificant_after_80_000_hands():
    claudico = Estimate(mean=0.091, deviation=13.5, hands=80_000)
    assert claudico.interval == pytest.approx((-0.00255, 0.18455), abs=1e-5)
    assert claudico.p_value == pytest.approx(0.0566, abs=1e-4) and not claudico.significant
    assert claudico.hands_needed == pytest.approx((2.8 * 13.5 / 0.091) ** 2, rel=2e-3)
    assert Estimate(0.091, 13.5, 80_000, confidence=0.9).significant
    assert Estimate(0, 1, 4).interval[1] == pytest.approx(3.182 / 2, abs=1e-3)  # Student's table


@pytest.mark.lengthy
@pytest.mark.parametrize(
    "options", [{"duplicate": False}, {}, pytest.param({"aivat": "a"}, marks=pytest.mark.slow)]
)
@pytest.mark.usefixtures("optimised")
def test_the_interval_covers_the_exact_lead_95_times_in_100(leduc, rivals, options):
    played = [match(leduc, *rivals, 2000, seed=seed, **options) for seed in range(200)]
    assert 181 <= sum(m.interval[0] <= m.exact <= m.interval[1] for m in played) <= 198
    spread = np.std([m.mean for m in played])
    assert np.mean([m.standard_error for m in played]) == pytest.approx(spread, rel=0.15)


def test_a_match_too_short_to_see_any_spread_proves_nothing(leduc, rivals):
    played = [match(leduc, rivals[0], rivals[0], 4, seed=seed) for seed in range(100)]
    assert sum(m.significant for m in played) <= 5
    assert all(m.interval[0] <= 0 <= m.interval[1] for m in played if m.deviation < 1e-9)


@pytest.mark.parametrize("lead", [0.1, 0.5, 1])
def test_the_hands_needed_give_students_test_its_power(lead):
    def power(count):
        return stats.nct.sf(stats.t.isf(0.025, count - 1), count - 1, lead * count**0.5)

    needed = Estimate(lead, 1, 100).hands_needed
    assert power(needed - 1) < 0.8 <= power(needed)


def test_a_side_may_be_a_result_a_file_or_uniform(kuhn, tmp_path):
    result = jaxcfr.solve(kuhn, "cfr+", 10, checkpoint=(path := tmp_path / "a.npz"))
    played = match(kuhn, result.policy, jaxcfr.uniform_policy(kuhn), 100)
    for side in (result, path, str(path)):
        assert match(kuhn, side, "uniform", 100).by_seat == pytest.approx(played.by_seat)


def test_a_seed_fixes_the_match_and_each_method_cuts_the_deviation(leduc, rivals):
    first, again, other = (match(leduc, *rivals, 40_001, seed=s, aivat="a") for s in (1, 1, 2))
    assert first == again and first.mean != other.mean and first.hands == 40_002
    assert first.deviations["plain"] > first.deviations["duplicate"] > first.deviation
    assert first.deviation == first.deviations["aivat"]
    single = match(leduc, *rivals, 40_000, duplicate=False)
    assert single.deviation == pytest.approx(first.deviations["plain"], rel=0.03)


def test_a_deterministic_policy_ties_itself_in_every_duplicate_pair(leduc, rivals):
    pure = [np.zeros(shape) for shape in leduc.shapes]
    for array, decisions in zip(pure, leduc.outline.players, strict=True):
        chosen = np.random.default_rng(0).integers(decisions.width, size=(6, len(decisions.width)))
        array[0] = array[decisions.first + chosen, np.arange(6)[:, None]] = 1
    policy = jaxcfr.Policy(tuple(pure), leduc.names)
    played = match(leduc, policy, policy, 20_000)
    assert (played.mean, played.deviation) == (0, 0) and played.deviations["plain"] > 1
    assert not played.significant and played.hands_needed is None


def test_aivat_has_no_variance_with_both_strategies_known_and_exact_values(leduc, rivals):
    played = match(leduc, *rivals, 2000, aivat="both")
    assert played.mean == pytest.approx(played.exact, abs=1e-12) and played.deviation < 1e-12
    assert match(leduc, *rivals, 2000, aivat="a", model=rivals[1]).deviation > 0.1
    assert match(leduc, *rivals, 2000, aivat="both", model=rivals[0]).deviation > 0.1
    assert not match(leduc, rivals[0], rivals[0], 2000, aivat="both").significant


def lines(node, path=()):
    """Every way to play a tree, as (node, move) pairs and the end."""
    if node.mover == jaxcfr.TERMINAL:
        yield path, node
    for action, child in node.children.items():
        yield from lines(child, (*path, (node, action)))


def odds(node, policy):
    return dict(node.chance_outcomes()) if node.mover < 0 else policy[node.mover][node.name]


def arrays(game, policy):
    return jaxcfr.Policy.from_dict(game, policy).probabilities


@pytest.mark.parametrize("known", [[1], [0, 2], [0, 1, 2]])
def test_aivat_per_history_is_the_published_sum_and_unbiased(known):
    root = random_tree(4, players=3)
    game = jaxcfr.load(root)
    true, model = random_policy(game, 0), random_policy(game, 1)
    modelled = [0, 2] if 1 in known else [1]
    reference = {p: (model if p in modelled else true)[p] for p in range(3)}
    also = arrays(game, true) if len(known) == 3 else None
    table, found = (
        game.outline.history_table,
        gains(game, 1, arrays(game, reference), modelled, also),
    )

    def value(node, policy=reference):
        return (payoffs := expected(node, policy))[1] - payoffs.mean()

    mean = 0
    for path, end in lines(root):
        published, ours, at = value(end), found.base, 0
        for node, action in path:
            at = table.first_child[at] + list(node.children).index(action)
            ours += found.by_node[at]
            if node.mover < 0 or node.mover in known:
                published += sum(p * value(node.children[a]) for a, p in odds(node, true).items())
                published -= value(node.children[action])
        assert ours == pytest.approx(published)
        mean += ours * np.prod([odds(node, true)[action] for node, action in path])
    assert mean == pytest.approx(value(root, true))


def kuhn_tree():
    def dealt(first, second):
        def won(amount):
            return leaf(amount, -amount)

        sign = 1 if first > second else -1
        late = move(0, f"{first} cb", fold=won(-1), call=won(2 * sign))
        checked = move(1, f"{second} c", check=won(sign), bet=late)
        return move(
            0,
            f"{first}",
            check=checked,
            bet=move(1, f"{second} b", fold=won(1), call=won(2 * sign)),
        )

    return {cards: dealt(*cards) for cards in itertools.permutations(range(3), 2)}


@pytest.mark.parametrize("known", [0, 1])
def test_aivat_in_kuhn_averages_over_the_known_hands_and_is_unbiased(known):
    deals, other = kuhn_tree(), 1 - known
    root = chance(*((1 / 6, node) for node in deals.values()))
    game = jaxcfr.load(root)
    true = random_policy(game, 0)
    reference = {known: true[known], other: random_policy(game, 1)[other]}
    found = gains(game, 0, arrays(game, reference), [other], None)
    names = [
        (p, *d.describe(s)) if s else None
        for p, d in enumerate(game.outline.players)
        for s in range(d.num_sequences)
    ]
    gained = dict(zip(names, found.by_sequence, strict=True))

    def imagined(card, actions):
        """H after some actions, over the known player's hands by chance and their own reach."""
        weights, values = [], []
        for node in (node for cards, node in deals.items() if cards[other] == card):
            weights.append(1)
            for action in actions:
                weights[-1] *= odds(node, true)[action] if node.mover == known else 1
                node = node.children[action]
            values.append(expected(node, reference)[0])
        return np.average(values, weights=weights)

    mean = 0
    for cards, start in deals.items():
        for path, _ in lines(start):
            card, actions = cards[other], [action for _, action in path]
            published = imagined(card, actions) + expected(root, reference)[0] - imagined(card, [])
            for i in (i for i, (node, _) in enumerate(path) if node.mover == known):
                published += imagined(card, actions[:i]) - imagined(card, actions[: i + 1])
            ours = found.base + sum(gained[node.mover, node.name, action] for node, action in path)
            assert ours == pytest.approx(published)
            mean += ours * np.prod([odds(node, true)[action] for node, action in path]) / 6
    assert mean == pytest.approx(expected(root, true)[0])


class Lopsided(poker.HeadsUp):
    """Leduc with a rake on the first player's winnings: a public tree of general sum."""

    def child(self, action):
        return Lopsided(*super().child(action))

    def payoffs(self):
        first, second = super().payoffs()
        return np.minimum(first, 2), second


QUICK = "three players", "table", "river"


@pytest.mark.parametrize(
    "name",
    [n if n in QUICK else pytest.param(n, marks=pytest.mark.slow) for n in [*GAMES, "general sum"]],
)
def test_every_kind_of_game_is_played_as_it_is_evaluated(name):
    game = compiled(name) if name in GAMES else jaxcfr.load(Lopsided(*poker.leduc()))
    a, b = rough_policy(game, 1), rough_policy(game, 2)
    leads = []
    for seat in range(game.num_players):
        seated = (*b.probabilities[:seat], a.probabilities[seat], *b.probabilities[seat + 1 :])
        values = jaxcfr.expected_values(game, jaxcfr.Policy(seated, game.names))
        leads.append(values[seat] - values.mean())
    for aivat in ("a", "b", "both") if name in QUICK else (None, "a", "b", "both"):
        played = match(game, a, b, 60_000, aivat=aivat, model=aivat and b, confidence=0.9999)
        assert played.by_seat == pytest.approx(leads)
        assert played.interval[0] <= np.mean(leads) <= played.interval[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"hands": 0}, "hands must be a whole number"),
        ({"seed": -1}, "seed must be a whole number"),
        ({"aivat": True}, "a, b or both"),
        ({"confidence": 95}, "between 0 and 1"),
        ({"model": {}}, "a model is for AIVAT"),
    ],
)
def test_bad_options_are_refused(leduc, rivals, options, message):
    with pytest.raises(ValueError, match=message):
        match(leduc, *rivals, **options)


def test_a_policy_from_another_game_is_refused_by_name(leduc, kuhn, rivals):
    with pytest.raises(ValueError, match=r"b cannot play leduc: .* another game, kuhn"):
        match(leduc, rivals[0], jaxcfr.uniform_policy(kuhn))
    alone = jaxcfr.load(move(0, "x", a=leaf(1), b=leaf(0)))
    with pytest.raises(ValueError, match="two players or more"):
        match(alone, *[jaxcfr.uniform_policy(alone)] * 2)


def test_the_command_reports_the_match(leduc, rivals, tmp_path):
    jaxcfr.export_policy(rivals[0], path := tmp_path / "a.json")
    ran = CliRunner().invoke(
        app, ["match", "leduc", str(path), "uniform", "--aivat", "a", "--json"]
    )
    record, played = (
        json.loads(ran.stdout),
        match(leduc, rivals[0], jaxcfr.uniform_policy(leduc), aivat="a"),
    )
    for key in ("exact", "mean", "interval", "significant", "hands", "hands_needed"):
        assert record[key] == pytest.approx(getattr(played, key))
    tied = CliRunner().invoke(app, ["match", "leduc", "uniform", "uniform"])
    assert "there is no lead" in tied.stdout


@pytest.mark.lengthy
def test_a_short_match_gives_what_the_programs_for_long_ones_do(monkeypatch):
    short = jaxcfr.match("leduc", "uniform", "uniform", 1_000, aivat="a")
    monkeypatch.setattr("jaxcfr.matches.head_to_head._BRIEF_BATCHES", 0)
    monkeypatch.setattr("jaxcfr.kernels.one_off._SMALL_BYTES", 0)
    long = jaxcfr.match("leduc", "uniform", "uniform", 1_000, aivat="a")
    assert short.by_seat == pytest.approx(long.by_seat, abs=1e-12)
    assert short.deviations == pytest.approx(long.deviations, abs=1e-12)
