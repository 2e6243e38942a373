"""Every solver, search and other device program lowers for CUDA with no hazard in it."""

import dataclasses
import functools
import gc
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hazards import gpu_hazards
from jaxcfr.games.pig import pig
from test_bet_sizes import Street
from test_treeless import Climb
from trees import Matrix, as_rules

import jaxcfr
from jaxcfr import normal, pure, search
from jaxcfr.algorithms import ALGORITHMS, as_solver
from jaxcfr.betting import saef_cfr, saef_run
from jaxcfr.compiler import array_batches, array_estimates
from jaxcfr.evaluation.passes import action_values
from jaxcfr.holdem import Spot
from jaxcfr.kernels.devices import mesh_of
from jaxcfr.kernels.sums import take
from jaxcfr.matches.head_to_head import Seating, play_hands
from jaxcfr.runner import sweep_batches
from jaxcfr.runner.placement import on_each_device, placed
from jaxcfr.runner.programs import measure_average
from jaxcfr.runner.sweep_batches import functions
from jaxcfr.sampling.policy import play_out
from jaxcfr.search import value_iteration
from jaxcfr.search.state_graph import BLOCK, MoveTable

RANGES = "AA,KQs:0.5", "QQ,76s"
LOCKS = {"": {"check": 0.25, "allin": 0.75}}
GAMES = {
    "sparse": lambda: Matrix([[1, 0], [0, 2]]),
    "dense": lambda: [[1, 0], [0, 2]],
    "matrix": lambda: "leduc(raises=1)",  # whose levels are swept by a loop
    "cards": lambda: Spot("9s8s4h2sKd", 100, 100, *RANGES, "a", "a"),
    "stages": lambda: Spot("9s8s4h2s", 100, 100, *RANGES, "a", "a", locks=LOCKS),
    "stages in turn": lambda: in_turn(game("stages")),
    "many hands": lambda: "leduc(ranks=17,raises=1)",
    "three players": lambda: "kuhn(players=3)",
    "buckets": lambda: jaxcfr.abstract("kuhn", lambda name: name[1:]),
    "staged buckets": lambda: jaxcfr.abstract(game("stages"), lambda name: name[4:]),
}
OPERATORS = "sparse", "dense", "matrix", "cards"

# Each algorithm: its settings that reach the most code, and its games beside one of each operator.
SOLVERS = {
    "regret-matching": ("", []),
    "cfr": ("", ["buckets", "staged buckets"]),
    "cfr+": ("", ["many hands", "three players"]),
    "linear": ("", []),
    "dcfr": ("", ["stages in turn"]),
    "constant-dcfr": ("", ["stages"]),
    "dcfr+": ("", []),
    "pcfr+": ("", []),
    "sapcfr+": ("", ["stages"]),
    "pdcfr+": ("", []),
    "multiplicative-cfr+": ("", ["stages"]),
    "rtcfr+": ("", ["stages"]),
    "cfr-br": ("", ["stages"]),
    "zero-reach": ("guard=true", ["stages"]),
    "partial-pruning": ("", []),
    "rbp": ("plus=true", []),
    "brp": ("plus=true", ["stages"]),
    "mccfr-external": ("baseline=true", []),
    "mccfr-outcome": ("baseline=infoset", []),
    "mccfr-chance": ("", ["stages", "buckets"]),
}


@pytest.fixture(autouse=True)
def as_on_a_gpu(monkeypatch, x64):
    """Some choices, such as the width of a chunk, are made in Python while tracing."""
    monkeypatch.setattr("jaxcfr.kernels.xla.HAS_PLUGIN", True)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr("jaxcfr.holdem.compiler.device_memory", lambda: 2**36)


@pytest.fixture(autouse=True, scope="module")
def no_collections():
    """Traces stay cached to the end, and searching them for garbage takes a fifth of the time."""
    gc.disable()
    yield
    gc.enable()


@functools.cache
def game(name):
    return jaxcfr.load(GAMES[name]())


def in_turn(staged):
    """As when the boards are too many for the device to play at once."""
    first, last = staged.stages
    assert first.deal.at_once
    first = dataclasses.replace(first, deal=dataclasses.replace(first.deal, at_once=False))
    return dataclasses.replace(staged, stages=(first, last))


def first_step(solver, game):
    return solver.step(game, solver.init(game, "float32"))


def shapes_of_state(solver, game):
    return jax.eval_shape(lambda solver, game: solver.init(game, "float32"), solver, game)


def test_every_algorithm_has_an_entry():
    assert SOLVERS.keys() == ALGORITHMS.keys()
    operators = [type(game(kind).stages[0].players[0].operator).__name__ for kind in OPERATORS]
    assert operators == ["SparseOperator", "DenseOperator", "HandMatrixOperator", "CardOperator"]


@pytest.mark.parametrize(
    ("name", "kind"), [(name, kind) for name in SOLVERS for kind in (*OPERATORS, *SOLVERS[name][1])]
)
def test_a_solver(name, kind):
    solver = as_solver(f"{name}({SOLVERS[name][0]})")
    assert gpu_hazards(first_step, solver, solver.prepare(game(kind))) == set()


def evaluators(kind):
    def everything(solver, game, state):
        policy = solver.policy(game, state)
        return measure_average(game, state), pure.best_response(game, policy, 0)

    return everything, jaxcfr.cfr(), game(kind), shapes_of_state(jaxcfr.cfr(), game(kind))


def of_policy(function, kind):
    return function, game(kind), jax.eval_shape(jaxcfr.uniform_policy, game(kind))


def sweep():
    jobs = [
        sweep_batches.RunSpec(game("sparse"), jaxcfr.dcfr(alpha), "float32") for alpha in (1, 2)
    ]
    ((plan, _, *arrays),) = sweep_batches.batches(jobs, None)
    init, advance, _ = functions(plan)
    return lambda *arrays: advance(*arrays, init(*arrays), 2), *arrays


def on_two_devices(algorithm, kind):
    placement, solver = placed(game(kind), as_solver(algorithm), mesh_of(2))
    step = on_each_device(functools.partial(first_step, solver), placement.mesh)
    return step, placement.put_game(solver.prepare(game(kind)))


def with_no_tree(scheme):
    def everything(solver, state):
        after = solver.step(Climb(), state)
        return after, play_out(solver.policy(Climb(), after), 4) if scheme == "outcome" else None

    solver = as_solver(f"mccfr-{scheme}(baseline=true,max_infosets=10)")
    return everything, solver, solver.init(Climb())


def advantages():
    options = {"traversals": 9, "capacity": 9, "include_others": True}
    sample = functools.partial(pure.sample_advantages, game("matrix"), lambda *x: x[2], 0)
    return functools.partial(sample, **options), jax.random.key(0)


def warm_start():
    start = functools.partial(jaxcfr.warm_start, jaxcfr.cfr(), game("sparse"))
    return start, jaxcfr.uniform_policy(game("sparse"))


def pigs():
    return jax.tree.map(lambda x: np.stack([x, x]), pig().initial())


def expectimax(**options):
    return lambda roots: search.expectimax(
        pig(), roots, 2, key=jax.random.key(0), **options
    ), pigs()


def size_of_a_search():
    return array_estimates._movers.__wrapped__, pig(), pigs()


def expansion():
    def everything(rules, state):
        moves = (
            array_batches._options(rules, state),
            array_batches._advance(rules, state, 0 * ONE, ONE),
        )
        return moves, array_estimates._outlasts(rules, state, 9)

    return everything, pig(), pig().initial()


def tree_values():
    tree = search.game_tree(Matrix([[1], [2]]))
    return jax.value_and_grad(lambda payoffs: tree.solve(payoffs)[0][0]), tree.payoffs


def repeating_states():
    places = np.zeros((2, BLOCK), np.uint32)
    moves = (
        MoveTable(places[0], places, places > 0, None),
        MoveTable(None, places, 1.0 * places, None),
    )
    values, bounds = (np.zeros(2 * BLOCK),), np.zeros((2, 2), int)
    sweeps = functools.partial(value_iteration._sweeps, blocks=(BLOCK, BLOCK))
    return sweeps, values, moves, bounds, 0, 0.0, False


def descent(played):
    return lambda played: normal.descend(played, optax.adam(0.1), 3), played


def match():
    policy = np.concatenate(jaxcfr.uniform_policy(game("matrix")).probabilities, axis=None)
    seating = Seating(0, policy, np.array([0, len(policy) // 2]), None)
    seeds = np.zeros(2, np.uint64)
    return functools.partial(play_hands, lanes=64), as_rules(game("matrix")), seating, *seeds


def gadget_terminals():
    built = jaxcfr.gadget(game("cards"), "uniform", "check", 0).game
    return pure.expected_values, built, jaxcfr.uniform_policy(built)


def depth_limit():
    cut = jaxcfr.depth_limit(game("matrix"))
    trunk = cut.trunk(lambda ranges: ranges, counterfactual=False)
    return jax.grad(pure.nash_conv, 1), trunk, jaxcfr.uniform_policy(trunk)


def saef():
    with mock.patch.object(saef_cfr.TreeRun, "advance"):  # which would compile
        run = saef_run._SaefEngine(Street((0.1, 2.0)), "dcfr+", (0.1, 2.0), (0.1, 2.0)).run
    return jaxcfr.Solver.advance, run.solver, run.game, run.state, 3


ONE, TABLE = np.int32(1), np.ones((3, 3))
PROGRAMS = {
    "evaluators, sparse": lambda: evaluators("sparse"),
    "evaluators, dense": lambda: evaluators("dense"),
    "evaluators, matrix": lambda: evaluators("matrix"),
    "evaluators, staged buckets": lambda: evaluators("staged buckets"),
    "action values": lambda: of_policy(
        lambda game, policy: action_values(game, policy.arrays, 0), "sparse"
    ),
    "gradient, sparse": lambda: of_policy(jax.grad(pure.nash_conv, 1, allow_int=True), "sparse"),
    "gradient, matrix": lambda: of_policy(jax.grad(pure.nash_conv, 1, allow_int=True), "matrix"),
    "sweep": sweep,
    "two devices, blocks": lambda: on_two_devices("cfr", "sparse"),
    "two devices, boards": lambda: on_two_devices("cfr", "stages"),
    "two devices, traversals": lambda: on_two_devices("mccfr-chance", "sparse"),
    "warm start": warm_start,
    "no tree, external": lambda: with_no_tree("external"),
    "no tree, outcome": lambda: with_no_tree("outcome"),
    "no tree, chance": lambda: with_no_tree("chance"),
    "sampled advantages": advantages,
    "expansion of array rules": expansion,
    "expectimax": expectimax,
    "sampled expectimax": lambda: expectimax(samples=3),
    "alpha-beta": lambda: expectimax(pruning="alpha-beta"),
    "star1": lambda: expectimax(pruning="star1"),
    "star2": lambda: expectimax(pruning="star2", samples=3),
    "size of a search": size_of_a_search,
    "tree values": tree_values,
    "repeating states": repeating_states,
    "extreme equilibria": lambda: (normal.extreme_equilibria, TABLE, TABLE),
    "support enumeration": lambda: (normal.support_enumeration, TABLE, TABLE),
    "one support": lambda: (normal.equilibrium_on, TABLE, TABLE, TABLE[0] > 0, TABLE[0] > 0),
    "Lemke-Howson": lambda: (normal.lemke_howson, TABLE, TABLE),
    "regret against": lambda: (normal.regret_against, TABLE),
    "fictitious play": lambda: (normal.fictitious_play, np.ones((3, 2, 2, 2))),
    "descent on a table": lambda: descent(np.ones((3, 2, 2, 2))),
    "descent on a tree": lambda: descent(game("sparse")),
    "match": match,
    "re-solving": lambda: of_policy(
        lambda game, policy: action_values(game, policy.arrays, 0, pure.maximum), "cards"
    ),
    "re-solving, terminals": gadget_terminals,
    "depth limit": depth_limit,
    "SAEF": saef,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program(name):
    assert gpu_hazards(*PROGRAMS[name]()) == set()


def test_the_check_sees_each_hazard():
    x, index = np.ones((3, 3)), np.array([0, 0, 1])
    assert gpu_hazards(lambda x: x @ x, x) == {"product"}
    assert gpu_hazards(lambda x, i: jax.ops.segment_sum(x, i, 2), x, index) == {"scatter-add"}
    with pytest.raises(ValueError, match=r"callback|backend cpu"):
        gpu_hazards(lambda x: jax.pure_callback(np.sin, x, x), x)


def test_the_ordered_gradient_of_a_gather_is_the_sum_by_index():
    @jax.jit
    @functools.partial(jax.vmap, in_axes=(None, 0, None))
    def both_ways(table, index, slopes):
        gather = functools.partial(take, index=index)
        return jax.jvp(gather, [table], [table])[1], jax.vjp(gather, table)[1](slopes)[0]

    rng = np.random.default_rng(0)
    table, slopes = rng.normal(size=(7, 2)), rng.normal(size=(3, 11, 2))
    indices = np.array([rng.integers(low, 6, (3, 11)) for low in (0, 4, 5)], np.uint16)
    for index, forward, backward in zip(indices, *both_ways(table, indices, slopes), strict=True):
        sums = np.zeros_like(table)
        np.add.at(sums, index, slopes)
        assert jnp.array_equal(forward, table[index])
        assert np.asarray(backward) == pytest.approx(sums)
