"""One game on several devices and processes, against the same run on one device."""

import dataclasses
import functools
import json
import os
import signal
import socket
import subprocess
import sys
import time
import types

import jax
import numpy as np
import pytest
from poker import small_turn
from trees import Hedge

import jaxcfr
from jaxcfr.cli.jax_setup import Cluster, start_devices
from jaxcfr.holdem import Spot, compiler
from jaxcfr.kernels.devices import device_name, mesh_of
from jaxcfr.runner import board_split, programs
from jaxcfr.runner.placement import placed
from jaxcfr.runner.processes import check_same_run, game_checksum
from jaxcfr.solvers.unpadding import UnpaddedState
from jaxcfr.storage.checkpoint import Checkpoint

slow = pytest.mark.slow
# Merged suits give the turns different numbers of rivers.
FLOP = Spot("Kh9h5h", 100, 150, "AA,76s", "QQ,KQs", bets={"flop": "", "turn": "", "river": "a"})


@functools.cache
def flop():
    return jaxcfr.load(FLOP)


def assert_same_run(found, expected, tolerance=0):
    assert found.iterations == expected.iterations
    np.testing.assert_allclose(found.evaluation, expected.evaluation, 0, 100 * tolerance)
    for ours, theirs in zip(found.policy.probabilities, expected.policy.probabilities, strict=True):
        np.testing.assert_allclose(ours, theirs, 0, tolerance)
    assert found.nodes_touched == expected.nodes_touched


@pytest.mark.parametrize(
    ("spec", "algorithm"),
    [
        ("kuhn(players=3)", "cfr+"),
        ("kuhn", "cfr+"),
        ("blotto", "cfr+"),
        pytest.param("openspiel:leduc_poker", "rbp", marks=slow),
        pytest.param("leduc", "cfr-br", marks=slow),
    ],
)
def test_blocks_of_every_operator_give_the_run_of_one_device(load, spec, algorithm):
    shared = jaxcfr.solve(load(spec), algorithm, 40, devices=3)
    assert shared.devices == 3
    assert_same_run(shared, jaxcfr.solve(load(spec), algorithm, 40), 1e-12)


@pytest.mark.lengthy
def test_a_flop_keeps_its_bits_on_a_grid_and_across_a_checkpoint(monkeypatch, tmp_path):
    monkeypatch.setattr(board_split, "_factorisations", lambda *_: [(2, 2)])
    alone = jaxcfr.solve(flop(), iterations=9)
    jaxcfr.solve(flop(), iterations=3, devices=4, checkpoint=tmp_path / "run")
    halfway = jaxcfr.solve(flop(), iterations=6, resume=tmp_path / "run")
    shared = jaxcfr.solve(flop(), iterations=9, resume=halfway, devices=4)
    assert (halfway.devices, shared.devices) == (1, 4)
    assert_same_run(shared, alone)


LOCKS = {"check check 2d": {"AA": {"check": 1}}}


@slow
@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize(
    ("algorithm", "buckets"),
    [("cfr-br", None), ("zero-reach(guard=true)", None), ("rbp", None), (Hedge(), "strength")],
)
def test_every_method_shares_the_boards_of_a_locked_turn(monkeypatch, algorithm, buckets, at_once):
    def run(devices):
        game = jaxcfr.load(small_turn(locks={} if buckets else LOCKS))
        game = jaxcfr.abstract(game, buckets) if buckets else game
        # Playing at once adds in another order, and rounding then decides ties.
        count = 1 if at_once and not buckets else 60
        return jaxcfr.solve(game, algorithm, count, dtype="float64", devices=devices)

    alone = run(None)
    if at_once:
        monkeypatch.setattr(compiler, "device_memory", lambda: 80e9)
    assert_same_run(run(3), alone, 1e-9)


@pytest.mark.lengthy
@pytest.mark.parametrize("memory", [80e9, pytest.param(8e6, marks=slow)])
def test_boards_played_at_once_equal_those_played_in_turn(monkeypatch, x64, memory):
    solver, narrow = jaxcfr.Solver(Hedge(0.1)), flop()
    monkeypatch.setattr(compiler, "device_memory", lambda: memory)
    wide = jaxcfr.load(FLOP)
    assert [stage.deal.at_once for stage in wide.stages[:2]] == [memory > 1e9, True]
    start = solver.init(narrow)
    found, expected = (solver.step(g, solver.step(g, start)) for g in (wide, narrow))
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=1e-12), found, expected)


@pytest.mark.parametrize("count", [2, 5, 8, 64, 1000])
def test_each_river_has_one_device_and_the_load_is_even(count):
    split = board_split.BoardSplit(flop().stages, count)
    rivers = split.boards[2]
    assert sorted(rivers[rivers >= 0]) == list(range(total := flop().stages[2].boards[0]))
    assert rivers.shape[1] <= 1.35 * total / count + 1.5


@pytest.mark.parametrize("spec", ["openspiel:leduc_poker", "blotto", FLOP])
def test_memory_per_device_falls(load, spec):
    game = flop() if spec is FLOP else load(spec)

    def payoff_bytes(count):
        placement, _ = placed(game, jaxcfr.cfr(), mesh_of(count))
        seats = placement.put_game(game).stages[-1].players
        return sum(
            x.addressable_data(0).nbytes for x in jax.tree.leaves([s.operator for s in seats])
        )

    assert payoff_bytes(4) < 0.65 * payoff_bytes(2) < 0.4 * payoff_bytes(1)


def test_a_list_of_one_device_is_where_the_run_goes(kuhn):
    result = jaxcfr.solve(kuhn, iterations=5, devices=jax.devices()[2:3])
    assert result._handle.whole.iteration.devices() == {jax.devices()[2]}
    assert result.devices == 1


def test_a_river_is_not_shared():
    river = jaxcfr.load(dataclasses.replace(FLOP, board="Kh9h5h3s2d", bets="a"))
    assert placed(river, jaxcfr.cfr(), mesh_of(4))[0].size == 1


@pytest.mark.parametrize(
    ("devices", "message"),
    [
        (0, "whole number of at least 1"),
        ("2", "whole number"),
        (5, r"JAX has 4 .*jax_num_cpu_devices"),
        ([], "at least one"),
        ([0, 1], "list of JAX devices"),
    ],
)
def test_bad_devices_are_refused(kuhn, devices, message):
    with pytest.raises(ValueError, match=message):
        jaxcfr.solve(kuhn, devices=devices)


def test_a_run_too_large_for_its_device_is_refused():
    class Small:
        def memory_stats(self):
            return {"bytes_limit": 1000}

    def program(function, size):
        return jax.jit(function).lower(np.zeros(size, np.float32)).compile()

    fits, reads_much = program(jax.numpy.flip, 100), program(jax.numpy.sum, 1000)
    writes_much = program(lambda x: x.repeat(1000), 1)
    programs.check_device_memory(programs.Programs(fits, fits, fits), Small(), "")
    for three in (writes_much, fits, fits), (fits, reads_much, fits), (fits, fits, reads_much):
        with pytest.raises(ValueError, match=r"needs 4.*e-06 GB .*: advice"):
            programs.check_device_memory(programs.Programs(*three), Small(), "advice")


def test_a_port_in_use_is_refused():
    with socket.create_server(("127.0.0.1", 0)) as other:
        cluster = Cluster(f"127.0.0.1:{other.getsockname()[1]}", 2, 0)
        with pytest.raises(ValueError, match="free port"):
            start_devices(None, cluster)


def test_a_scheduler_does_not_hide_gpus(monkeypatch):
    class Called(Exception):
        pass

    def initialize(*_, **options):
        raise Called(options)

    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    monkeypatch.setattr(jax.config, "update", lambda *_: None)
    monkeypatch.setattr(os, "dup2", lambda *_: None)
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(sys, "stdout", sys.stdout)
    with pytest.raises(Called, match="'cluster_detection_method': 'deactivate'"):
        start_devices(None, Cluster("127.0.0.1:9000", 2, 1))


def test_a_device_is_named_by_platform_and_kind(monkeypatch):
    array, card = jax.numpy.zeros(1), types.SimpleNamespace(platform="gpu", device_kind="NVIDIA L4")
    assert device_name() == device_name([1, array]) == "cpu"
    monkeypatch.setattr(type(array), "devices", lambda _: [card, card])
    assert device_name(array) == "gpu (NVIDIA L4)"


def test_processes_compare_every_bit_that_they_start_from(kuhn):
    def facts(game=kuhn, solver=None, saved=None):
        seen = []
        processes = types.SimpleNamespace(is_alone=False, check_same=seen.append)
        check_same_run(processes, game, solver or jaxcfr.cfr(), "float64", saved)
        return repr(seen)

    def warm(number):
        arrays = [np.full(shape, 0.5) for shape in kuhn.shapes]
        arrays[1].flat[-1] += number
        learners = [UnpaddedState(np.ones(3), None, [array]) for array in arrays]
        return Checkpoint.before_run({}, "float64", learners)

    def locked(share):
        locks = {"": {"AA": {"check": share, "allin": 1 - share}}}
        river = dataclasses.replace(FLOP, board="Kh9h5h3s2d", bets="a", locks=locks)
        return game_checksum(jaxcfr.load(river))

    assert facts(saved=warm(0)) == facts(jaxcfr.load("kuhn"), saved=warm(0))
    sampling = jaxcfr.mccfr_outcome()
    assert facts(solver=sampling) == facts(jaxcfr.load("kuhn"), sampling)
    assert facts(solver=sampling) != facts(solver=jaxcfr.mccfr_outcome(seed=1))
    assert facts(saved=warm(0)) != facts(saved=warm(1e-15))
    assert facts(solver=jaxcfr.dcfr(lambda _: 1.5)) != facts(solver=jaxcfr.dcfr(lambda _: 2.0))
    near = (jaxcfr.load([[1 + gap, 0], [0, 1]]) for gap in (0, 1e-15))
    assert len(set(map(game_checksum, near))) == 2
    assert locked(0.5) == locked(0.5) != locked(0.5 + 1e-12)


def two_processes(folder, *words, second=()):
    """Start `jaxcfr solve` twice. The second process has some words more."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-m", "jaxcfr", "solve", *words, "--json", "--coordinator", address]
    cache = {"JAX_COMPILATION_CACHE_DIR": jax.config.jax_compilation_cache_dir}
    options = {"cwd": folder, "env": os.environ | cache, "stdout": subprocess.PIPE, "text": True}
    processes = []
    for number, more in enumerate([(), second]):
        with (folder / f"errors{number}").open("w") as errors:
            line = [*command, "--processes=2", f"--process={number}", *more]
            processes.append(subprocess.Popen(line, stderr=errors, **options))
    return processes


def outputs(processes, status):
    try:
        printed = [process.communicate(timeout=200)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [status, status]
    assert printed[1] == ""
    return json.loads(printed[0])


@pytest.mark.lengthy
def test_two_processes_stop_together_and_save_the_run_of_one_device(tmp_path):
    fields = {name: getattr(FLOP, name) for name in ("board", "pot", "stack", "oop", "ip")}
    lines = [f"{name} = {value!r}" for name, value in fields.items()]
    lines.append("bets = { flop = '', turn = '', river = 'a' }")
    (tmp_path / "flop.toml").write_text("\n".join(lines))
    options = "--iterations=100000", "--save-every=0", "--out=run"
    processes = two_processes(tmp_path, "flop.toml", *options)
    while not (tmp_path / "run").exists() and all(p.poll() is None for p in processes):
        time.sleep(0.05)
    processes[1].send_signal(signal.SIGTERM)
    report = outputs(processes, 130)
    assert report["devices"] == 2

    alone = jaxcfr.solve(flop(), iterations=report["iterations"])
    assert report["exploitability"] == alone.exploitability
    saved = jaxcfr.solve(flop(), iterations=alone.iterations, resume=tmp_path / "run")
    assert_same_run(saved, alone)


@slow
@pytest.mark.parametrize("algorithm", ["cfr+", "mccfr-external"])
def test_two_processes_of_two_devices_resume_a_sparse_game(load, tmp_path, algorithm):
    game = load("kuhn(players=3)")
    jaxcfr.solve(game, algorithm, 10, checkpoint=tmp_path / "run")
    words = game.name, "--iterations=30", "--resume=run", "--devices=4"
    report = outputs(two_processes(tmp_path, *words), 0)
    assert report["devices"] == 4
    assert report["values"] == pytest.approx(jaxcfr.solve(game, algorithm, 30).values, abs=1e-9)


@slow
@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("--algorithm=dcfr", "differ in algorithm"),
        ("--iterations=7", "differ in limits"),
        ("--warm-start=late", "differ in starting point"),
        ("--warm-iterations=2", "differ in starting point"),
        ("--max-histories=1", "another process has ended"),
    ],
)
def test_processes_that_differ_are_refused(tmp_path, kuhn, second, message):
    for name, count in (("early", 50), ("late", 500)):
        jaxcfr.export_policy(jaxcfr.solve(kuhn, iterations=count).policy, tmp_path / "p.json")
        (tmp_path / "p.json").rename(tmp_path / name)
    first = ["--warm-start=early"] if "warm" in second else []
    processes = two_processes(tmp_path, "kuhn", *first, second=[second])
    try:
        assert processes[0].wait(timeout=100) == 2
        assert processes[1].wait(timeout=100) != 0
    finally:
        for process in processes:
            process.kill()
            process.communicate()
    assert message in (tmp_path / "errors0").read_text()


@slow
def test_two_processes_report_a_run_whose_folder_has_gone(tmp_path, kuhn, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    (folder := tmp_path / "runs").mkdir()
    options = "--algorithm=cfr", "--time-limit=100", "--save-every=0.5", "--out=runs/run"
    processes = two_processes(tmp_path, "kuhn", *options)
    while not (folder / "run").exists() and all(p.poll() is None for p in processes):
        time.sleep(0.05)
    folder.rename(tmp_path / "gone")
    processes[1].send_signal(signal.SIGHUP)
    report = outputs(processes, 2)
    (spare,) = (tmp_path / "state" / "jaxcfr").iterdir()
    assert str(spare) in (tmp_path / "errors0").read_text()
    saved = jaxcfr.nash_conv(kuhn, jaxcfr.load_policy(kuhn, spare))
    assert saved == pytest.approx(report["nash_conv"])
