import dataclasses
import inspect
import math
import sys

import numpy as np
import pytest
from trees import Matrix, Node, chance, leaf, move
from unoptimised import unoptimised_compiles  # noqa: F401

import jaxcfr
from jaxcfr.compiler.padding import Costs, group_rows, place_infosets
from jaxcfr.utils import specs

WIN, LOSS = leaf(1, -1), leaf(-1, 1)


@dataclasses.dataclass(frozen=True)
class Chain:
    """Whoever stops pays the other 1. If nobody does, the first player wins a half."""

    length: float
    moves: int = 0
    stopped: bool = False
    num_players = 2

    def player(self):
        return jaxcfr.TERMINAL if self.stopped or self.moves == self.length else self.moves % 2

    def actions(self, player):
        return ["go", "stop"]

    def infoset(self, player):
        return self.moves

    def child(self, action):
        return Chain(self.length, self.moves + 1, action == "stop")

    def payoffs(self):
        first = (-1) ** self.moves if self.stopped else 0.5
        return first, -first


def test_a_tree_deeper_than_the_recursion_limit():
    length = 4 * sys.getrecursionlimit()
    game = jaxcfr.load(Chain(length))
    assert all(len(seat.treeplex.blocks) <= 2 for seat in game.stages[0].players)
    policy = {p: {name: {"go": 1} for name in game.infosets(p)} for p in (0, 1)}
    policy[0][str(length - 2)] = {"stop": 1}
    assert jaxcfr.evaluate(game, policy).gains.tolist() == [1.5, 0]
    assert jaxcfr.solve(game, target=1e-4).values == pytest.approx([0.5, -0.5], abs=2e-4)


@pytest.mark.parametrize(
    ("root", "values"),
    [
        (leaf(3, 4), [3, 4]),
        (chance((0.25, WIN), (0.75, LOSS)), [-0.5, 0.5]),
        (move(0, "solo", a=leaf(1), b=chance((0.5, leaf(5)), (0.5, leaf(0)))), [2.5]),
        (move(1, "only", a=WIN, b=LOSS), [-1, 1]),
        (move(0, "forced", a=move(1, "forced", a=WIN)), [1, -1]),
        (move(0, "no stakes", a=leaf(0, 0), b=leaf(0, 0)), [0, 0]),
        (chance((0, move(0, "never", a=WIN, b=LOSS)), (1, LOSS)), [-1, 1]),
    ],
)
def test_degenerate_games(root, values, tmp_path):
    game = jaxcfr.load(root)
    jaxcfr.solve(game, iterations=5, checkpoint=tmp_path / "run")
    result = jaxcfr.solve(game, target=1e-6, resume=tmp_path / "run")
    assert result.converged
    assert result.values == pytest.approx(values, abs=1e-5)
    assert jaxcfr.best_response(game, result.policy, 0).value == pytest.approx(values[0], abs=1e-5)
    assert list(jaxcfr.inspect(game, result.policy)[0]) == game.infosets(0)


def test_the_catalogue_is_described_as_its_functions_are():
    for name in jaxcfr.game_names():
        entry, factory = specs.describe(name), specs.game_factory(name)
        defaults = {key: x.default for key, x in inspect.signature(factory).parameters.items()}
        assert specs.parse(entry["spec"]) == (name, defaults)
        assert entry["about"] == factory.__doc__.splitlines()[0]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("cfr+", "cfr+"),
        (" constant-dcfr ", "constant-dcfr"),
        ("'a=b+, c'", "a=b+, c"),
        ("-inf", -np.inf),
        ("1e-3", 1e-3),
    ],
)
def test_a_name_with_signs_needs_no_quotes_in_a_spec(value, expected):
    assert specs.parse(f"f(x={value}, y={value})") == ("f", {"x": expected, "y": expected})


def test_actions_may_come_in_any_order():
    root = chance((0.5, move(0, "x", a=WIN, b=LOSS)), (0.5, move(0, "x", b=LOSS, a=WIN)))
    assert jaxcfr.expected_values(jaxcfr.load(root), {0: {"x": {"a": 1}}})[0] == 1


def test_a_player_may_sit_out_a_simultaneous_move():
    class Idle(Matrix):
        def actions(self, player):
            return [0, 1] if player == 0 else []

        def child(self, action):
            assert action[1] is None
            return leaf(action[0], -action[0])

    assert jaxcfr.solve(Idle(None), target=1e-6).values == pytest.approx([1, -1], abs=1e-5)


FORGETS = move(0, "first", **{a: move(0, "forgot", x=WIN, y=LOSS) for a in "ab"})


@pytest.mark.parametrize(
    ("root", "message"),
    [
        (FORGETS, "imperfect recall: player 0's infoset 'forgot'"),
        (move(0, "again", a=move(0, "again", a=WIN)), "imperfect recall.*'again'"),
        (
            chance((0.5, move(1, "x", a=WIN, b=LOSS)), (0.5, move(1, "x", a=WIN))),
            "player 1's infoset 'x' has the actions",
        ),
        (chance((0.5, WIN), (0.4, LOSS)), "sum to 0.9, not 1"),
        (chance((math.nan, WIN), (0.4, LOSS)), "sum to nan"),
        (chance((1.5, WIN), (-0.5, LOSS)), "negative probability"),
        (move(0, "x", a=WIN, b=leaf(math.nan, 0)), r"NaN.*\('x', 'b'\)"),
        (move(0, "x", a=WIN, b=leaf(math.inf, 0)), "infinite"),
        (move(0, "x", a=WIN, b=leaf(1)), "one number per player"),
        (move(0, "x", a=WIN, b=leaf("1", "2")), "one number per player"),
        (Node(jaxcfr.TERMINAL, value={0: 5, 1: -5}), "a list in the players' order"),
        (move(0, "stuck"), "'stuck' needs distinct actions"),
        (move(2, "x", a=WIN), "the player to move is 2"),
        (move(0, ["list"], a=WIN), "not hashable"),
        (chance((0.5, move(0, 1, a=WIN)), (0.5, move(0, "1", a=WIN))), "two unequal keys"),
        (Chain(math.inf), "does it end"),
        (Chain, "not its class"),
        (42, "initial state"),
        ("lduc", "Did you mean leduc.*battleship, .*goofspiel"),
        ("leduc(rank=3)", "Valid: ranks, suits, players, bets, raises"),
        ("leduc(ranks=2.5)", "ranks must be a whole number"),
        ("leduc(3)", "key=value"),
        ("leduc(ranks=3", "cannot read"),
        ("leduc(ranks=__import__('os'))", "cannot read"),
        ("battleship(ships=[3,3,2])", "do not fit"),
        ("openspiel:kuhn", "unknown OpenSpiel game.*kuhn_poker"),
        ("openspiel:leduc_poker(x=1)", "Valid: .*players"),
        ("openspiel:hanabi", "no information-state strings"),
        ("openspiel:negotiation", "samples its chance events"),
        ("openspiel:liars_dice_ir", "imperfect recall.*unlike openspiel:liars_dice$"),
        ("openspiel:dark_hex_ir(num_rows=2,num_cols=2)", "forgets on purpose"),
        (f"leduc(bets=[1,{10**400}])", "a bet must be a positive number"),
        ("liars_dice(dice=3)", r"about \d.*e\+\d\d histories"),
        ("openspiel:liars_dice(numdice=3)", r"about \d.*e\+1\d histories"),
        ("liars_dice(dice=10,sides=20)", "too large.*can fall in over"),
        ("openspiel:liars_dice(numdice=2)", r"about \d.*e\+(09|1\d) histories"),
        ("goofspiel(cards=50,players=9)", "too large"),
    ],
)
def test_bad_games_are_refused_with_the_cause(root, message):
    with pytest.raises(ValueError, match=message):
        jaxcfr.load(root)


# Leduc's public tree has 15 states in a round, and 5 lines of the first times 6 boards lead on.
@pytest.mark.parametrize(
    ("spec", "count"), [("openspiel:leduc_poker", 9_457), ("leduc", 15 + 5 * 6 * 15)]
)
def test_the_size_limit_is_exact(spec, count):
    assert jaxcfr.load(spec, max_histories=count).outline.histories == count
    with pytest.raises(ValueError, match=f"the limit is {count - 1:,}"):
        jaxcfr.load(spec, max_histories=count - 1)


def test_one_crowded_action_among_many_costs_no_more_than_its_children(tmp_path):
    count = 2_000
    signals = [
        (1 / count, move(0, f"signal {n}", a=leaf(n, -n), b=leaf(0, 0))) for n in range(count)
    ]
    others = {f"pass {n}": move(0, f"then {n}", a=WIN, b=LOSS) for n in range(count)}
    game = jaxcfr.load(move(0, "start", look=chance(*signals), **others))
    assert game.nbytes < 200 * game.outline.histories
    jaxcfr.solve(game, iterations=3, checkpoint=tmp_path / "run")
    result = jaxcfr.solve(game, target=1e-3, resume=tmp_path / "run")
    assert jaxcfr.expected_values(game, result.policy)[0] == pytest.approx(999.5, abs=2e-3)


def test_padding_stays_near_the_size_of_lopsided_games():
    lengths = np.append(np.ones(100_000, int), 50_000)
    padded = sum(len(rows) * lengths[rows].max() for rows in group_rows(lengths))
    assert padded < 1.1 * lengths.sum()

    width = np.full(len(lengths), 2)
    blocks = place_infosets(np.zeros_like(lengths), width, lengths, Costs.for_payoffs(0))
    assert sum(len(b.infosets) * lengths[b.infosets].max() for b in blocks) < 1.1 * lengths.sum()
