"""Saving, resuming and reading a state a few rows at a time."""

import functools
import gc
import os
import socket
import subprocess
import sys
import tracemalloc
import zipfile

import chex
import jax
import numpy as np
import pytest
from test_files import Ascent
from test_rules import Internal
from unoptimised import unoptimised_compiles  # noqa: F401

import jaxcfr
from jaxcfr.holdem import Spot
from jaxcfr.runner.placement import Placement
from jaxcfr.solvers import unpadding
from jaxcfr.utils import memory, pieces

lengthy = pytest.mark.lengthy
TURN = Spot(
    "Ks9s5s3d", 100, 150, "22+,A2+,K2+,Q2+,J2+", "77+,A2+,K2+,Q8+,76s", bets="50%", raises="a"
)


@functools.cache
def turn():
    return jaxcfr.load(TURN)


def state_bytes(result):
    return sum(x.nbytes for x in jax.tree.leaves(result.state))


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(pieces, "_PIECE_BYTES", 20_000)


@pytest.fixture
def saved(tmp_path):
    jaxcfr.solve(turn(), iterations=3, checkpoint=tmp_path / "run")
    return tmp_path / "run"


@pytest.mark.parametrize(
    ("algorithm", "devices", "buckets"),
    [
        (None, None, None),
        pytest.param(None, 4, None, marks=lengthy),
        pytest.param(Ascent(), 3, None, marks=lengthy),
        pytest.param(Internal(), None, None, marks=lengthy),
        pytest.param("cfr+", 2, "strength", marks=lengthy),
        pytest.param("mccfr-external", 2, None, marks=pytest.mark.slow),
    ],
)
def test_a_resume_in_pieces_gives_the_same_bits(tmp_path, algorithm, devices, buckets):
    game = jaxcfr.abstract(turn(), buckets) if buckets else turn()
    solve = functools.partial(jaxcfr.solve, game, algorithm, devices=devices)
    unbroken, first = solve(6), solve(3, checkpoint=tmp_path / "run")
    for start in (tmp_path / "run", first):
        resumed = solve(6, resume=start)
        assert resumed.exploitability == unbroken.exploitability
        for name in ("policy", "current_policy"):
            chex.assert_trees_all_equal(getattr(resumed, name), getattr(unbroken, name))
    # The jitted reader shares no code with that of the host.
    expected = unbroken.solver.policy(game, unbroken.state)
    chex.assert_trees_all_close(unbroken.policy.probabilities, expected.probabilities, atol=1e-6)


def test_an_accelerator_gives_up_only_the_rows_that_are_read(monkeypatch, saved):
    unbroken = jaxcfr.solve(turn(), iterations=6).policy
    gather, sizes = unpadding._gather, []
    monkeypatch.setattr(unpadding, "_on_host", lambda _: False)
    monkeypatch.setattr(unpadding, "_gather", lambda *x: sizes.append(len(x[1][0])) or gather(*x))
    resumed = jaxcfr.solve(turn(), iterations=6, resume=saved)
    chex.assert_trees_all_equal(resumed.policy, unbroken)
    assert 0 < max(sizes) < turn().shapes[0][0] / 4


@lengthy
@pytest.mark.usefixtures("one_core")
def test_the_host_never_holds_an_array_of_the_state(monkeypatch, saved):
    def put_game(self, game):
        placed = self.put(game)
        tracemalloc.reset_peak()  # which the game's tables have set
        return placed

    monkeypatch.setattr(Placement, "put_game", put_game)
    result = jaxcfr.solve(turn(), iterations=3, resume=saved)
    size = state_bytes(result)
    for work in (
        lambda: result.save(saved),
        lambda: jaxcfr.solve(turn(), iterations=3, resume=saved),
        lambda: jaxcfr.solve(turn(), iterations=3, resume=result),
    ):
        tracemalloc.start()
        try:
            work()
            assert tracemalloc.get_traced_memory()[1] < size / 5  # it has four arrays
        finally:
            tracemalloc.stop()


@pytest.mark.parametrize("devices", [None, pytest.param(4, marks=lengthy)])
def test_a_run_that_saves_and_calls_back_stays_in_place(saved, devices):
    def note(result):
        shards = result._handle._parts.player_states[1][0].average.addressable_shards
        places.append([shard.data.unsafe_buffer_pointer() for shard in shards])

    places, options = [], {"check_every": 1, "save_every": 0, "devices": devices}
    gc.disable()  # so that a cycle would keep its view of the state
    try:
        jaxcfr.solve(turn(), None, 7, resume=saved, checkpoint=saved, callback=note, **options)
    finally:
        gc.enable()
    assert places == places[:1] * 4


@pytest.mark.parametrize("spec", ["kuhn", TURN], ids=["tree", "turn"])
@pytest.mark.usefixtures("one_core")
def test_a_resume_never_holds_two_states_on_the_device(monkeypatch, tmp_path, spec):
    def held():
        return sum(x.nbytes for x in jax.live_arrays())

    def noting(self, arrays):
        placed = put(self, arrays)
        levels.append(held())
        return placed

    game, levels, put = jaxcfr.load(spec), [], Placement.put
    size = state_bytes(jaxcfr.solve(game, iterations=1, checkpoint=tmp_path / "run"))
    gc.collect()
    before = held()
    jaxcfr.solve(game, iterations=1, callback=lambda _: levels.append(held()))
    assert held() == before, "a state outlived its result"
    monkeypatch.setattr(pieces, "_PIECE_BYTES", size // 30)
    monkeypatch.setattr(Placement, "put", noting)
    jaxcfr.solve(game, iterations=2, resume=tmp_path / "run")
    assert max(levels[1:]) <= levels[0] + size / 5


@pytest.mark.parametrize(
    ("save", "change"),
    [
        (np.savez_compressed, np.asarray),
        (np.savez, np.asfortranarray),
        (np.savez, lambda x: x.astype(x.dtype.newbyteorder(">"))),
    ],
    ids=["compressed", "transposed", "big-endian"],
)
def test_a_file_that_numpy_has_written_again_reads_the_same(saved, tmp_path, save, change):
    with np.load(saved) as arrays:
        save(tmp_path / "again.npz", **{name: change(x) for name, x in arrays.items()})
    for current in (False, True):
        found, expected = (
            jaxcfr.load_policy(turn(), path, current=current)
            for path in (tmp_path / "again.npz", saved)
        )
        chex.assert_trees_all_equal(found, expected)


def test_damage_in_the_last_piece_is_found(saved, tmp_path):
    for name, message in (("average", "cannot hold nan"), ("memory0", "not finite")):
        with np.load(saved) as file:
            arrays = dict(file)
        arrays[f"player1/{name}"][-1, 0] = np.nan
        np.savez(tmp_path / "bad.npz", **arrays)
        with pytest.raises(ValueError, match=message):
            jaxcfr.solve(turn(), iterations=4, resume=tmp_path / "bad.npz")
    with zipfile.ZipFile(saved) as archive:
        end = archive.getinfo("player1/average.npy").header_offset
    data = bytearray(saved.read_bytes())
    data[end - 4] ^= 1  # the lowest bit of the last number of the array before
    saved.write_bytes(data)
    with pytest.raises(ValueError, match=r"player0/memory\d cannot be read"):
        jaxcfr.solve(turn(), iterations=4, resume=saved)


@pytest.mark.skipif(sys.platform != "linux", reason="it lists /proc")
def test_the_file_is_closed_before_the_run_begins(saved):
    def is_open(_):
        files = [os.path.realpath(f"/proc/self/fd/{x}") for x in os.listdir("/proc/self/fd")]  # noqa: PTH208
        seen.append(str(saved.resolve()) in files)

    seen = []
    jaxcfr.solve(turn(), iterations=4, resume=saved, callback=is_open)
    assert seen == [False]


def test_what_would_not_fit_is_refused(monkeypatch, tmp_path):
    result = jaxcfr.solve(turn(), iterations=3)
    size, kept = state_bytes(jaxcfr.solve(turn(), iterations=3)), []

    def fill(now):
        kept.append(now)
        monkeypatch.setattr(memory, "spare_bytes", lambda: size / 2)

    monkeypatch.setattr(memory, "_LITTLE_BYTES", 0)
    with pytest.raises(ValueError, match="a callback that keeps a result"):
        jaxcfr.solve(turn(), iterations=3, check_every=1, callback=fill)
    for name in ("policy", "current_policy", "state"):
        with pytest.raises(ValueError, match=r"needs [\d.]+ GB of memory, and only"):
            getattr(result, name)
    with pytest.raises(ValueError, match="resume from its file"):
        jaxcfr.solve(turn(), iterations=4, resume=result)
    kept[0].save(tmp_path / "run")


SPREAD = """
import sys, jax, numpy as np
number = int(sys.argv[2])
jax.config.update("jax_num_cpu_devices", 2)
jax.distributed.initialize(sys.argv[1], 2, number, coordinator_bind_address=sys.argv[1])
import jaxcfr
from jaxcfr.holdem import Spot
from jaxcfr.runner import saving
from jaxcfr.utils import pieces

pieces._PIECE_BYTES = 200_000
game = jaxcfr.load(Spot(sys.argv[3], 100, 150, *sys.argv[4:]))
spare_bytes = saving.spare_bytes
if number:
    saving.spare_bytes = lambda: 0
first = jaxcfr.solve(game, iterations=3, resume="run", checkpoint="shared", devices=4)
assert first._handle.is_spread
first.save(f"own{number}")
np.save(f"policy{number}", first.policy.probabilities[1])
saving.spare_bytes = spare_bytes
last = jaxcfr.solve(game, iterations=3, resume=first, devices=4)
if number:  # where there is room, a process reads the result alone
    last.save("alone")
"""


@lengthy
def test_two_processes_save_and_resume_a_state_that_neither_holds(saved):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    spot = TURN.board, TURN.oop, TURN.ip, TURN.bets, TURN.raises
    options = {"cwd": saved.parent, "env": os.environ | {"JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}}
    processes = [
        subprocess.Popen([sys.executable, "-c", SPREAD, address, number, *spot], **options)
        for number in "01"
    ]
    try:
        assert [process.wait(timeout=300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    for name in ("shared", "own0", "own1", "alone"):
        with np.load(saved.with_name(name)) as found, np.load(saved) as expected:
            chex.assert_trees_all_equal(dict(found), dict(expected))
    expected = jaxcfr.load_policy(turn(), saved).probabilities[1]
    for number in "01":
        np.testing.assert_array_equal(np.load(saved.with_name(f"policy{number}.npy")), expected)


def test_a_run_with_no_room_for_a_copy_is_saved(monkeypatch, tmp_path):
    def keep(result):
        kept.append(result)
        if result.iterations == 20:
            monkeypatch.setattr(memory, "_LITTLE_BYTES", 0)
            monkeypatch.setattr(memory, "spare_bytes", lambda: 0)

    kept = []
    with pytest.raises(ValueError, match="a copy of the state") as raised:
        jaxcfr.solve("kuhn", iterations=100, callback=keep, checkpoint=tmp_path / "run")
    monkeypatch.undo()
    assert raised.value.result.iterations == 20
    assert (
        jaxcfr.solve("kuhn", iterations=20, resume=tmp_path / "run").nash_conv == kept[-1].nash_conv
    )
