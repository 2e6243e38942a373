"""Programs on the disk, the cores that a spot gets unasked, and the shapes that spots share."""

import dataclasses
import os
import signal
import time
import zipfile
from multiprocessing.reduction import ForkingPickler

import jax
import numpy as np
import pytest
from poker import small_turn
from trees import Hedge
from unoptimised import unoptimised_compiles  # noqa: F401

import jaxcfr
from jaxcfr.holdem import Spot, structure
from jaxcfr.kernels import stored_programs
from jaxcfr.kernels.stored_programs import is_built_in
from jaxcfr.runner import programs, starting
from jaxcfr.runner.result import Check
from jaxcfr.runner.stopping import forecast_check
from jaxcfr.utils.signals import suspension_held

WIDE = "22+,A2s+,K9s+,ATo+,KJo+"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty cache folder, in a process that remembers no programs."""
    monkeypatch.setattr(stored_programs, "_folder", lambda: tmp_path)
    monkeypatch.setattr(programs, "_programs", programs._programs.__wrapped__)
    return tmp_path


def forbid_lowering(monkeypatch):
    monkeypatch.setattr(programs, "lower", lambda *_, **__: pytest.fail("it was lowered again"))


def assert_same_bits(found, expected):
    assert found.nash_conv == expected.nash_conv
    for ours, theirs in zip(found.policy.probabilities, expected.policy.probabilities, strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(("algorithm", "devices"), [("dcfr", None), ("cfr+", 2), ("rbp", None)])
def test_stored_programs_give_the_run_of_no_cache(folder, monkeypatch, kuhn, algorithm, devices):
    def run(**options):
        return jaxcfr.solve(kuhn, algorithm, devices=devices, **options)

    with monkeypatch.context() as patch:
        patch.setattr(stored_programs, "_folder", lambda: None)
        expected = run(iterations=30)
    half = run(iterations=15)
    forbid_lowering(monkeypatch)
    assert_same_bits(run(iterations=30, resume=half), expected)
    assert len(list(folder.iterdir())) == 1


@pytest.mark.parametrize("damage", ["cut", "flipped", "no program"])
def test_a_damaged_entry_is_replaced(folder, monkeypatch, damage):
    expected = jaxcfr.solve("matching_pennies", iterations=5)
    (entry,) = folder.iterdir()
    data, middle = entry.read_bytes(), entry.stat().st_size // 2
    flipped = data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]
    entry.write_bytes(data[:middle] if damage == "cut" else flipped)
    if damage == "no program":
        with zipfile.ZipFile(entry, "w") as file:
            file.writestr("0", b"text")
    assert_same_bits(jaxcfr.solve("matching_pennies", iterations=5), expected)
    forbid_lowering(monkeypatch)
    assert_same_bits(jaxcfr.solve("matching_pennies", iterations=5), expected)


def test_entries_differ_by_what_a_program_depends_on_and_keep_to_the_limit(folder, monkeypatch):
    def count(algorithm="dcfr", **options):
        jaxcfr.solve("matching_pennies", algorithm, 1, **options)
        return len(list(folder.iterdir()))

    assert [count(), count("dcfr(alpha=3)"), count("cfr"), count(dtype="float32")] == [1, 1, 2, 3]
    monkeypatch.setattr(stored_programs, "_source_digest", lambda: "another version")
    assert count() == 4
    largest = max(path.stat().st_size for path in folder.iterdir())
    monkeypatch.setenv("JAX_COMPILATION_CACHE_MAX_SIZE", str(largest * 5 // 4))
    assert count("cfr") == 1


def test_nothing_is_stored_once_the_source_has_changed_under_the_process(folder, monkeypatch):
    (package := folder / "package").mkdir()
    (package / "rules.py").write_text("upgraded = True")
    os.utime(package / "rules.py", (0, 0))
    (package / ".#rules.py").symlink_to("an editor's lock")
    monkeypatch.setattr(stored_programs, "_PACKAGE", package)
    jaxcfr.solve("matching_pennies", iterations=1)
    assert not list(folder.glob("*.jaxcfr"))
    monkeypatch.setattr(jaxcfr, "_IMPORTED_AT", time.time() + 1)
    jaxcfr.solve("matching_pennies", iterations=1)
    assert list(folder.glob("*.jaxcfr"))


def test_a_folder_that_cannot_be_written_is_no_error(folder, monkeypatch):
    (folder / "file").touch()
    monkeypatch.setattr(stored_programs, "_folder", lambda: folder / "file" / "inside")
    assert jaxcfr.solve("matching_pennies", iterations=2).iterations == 2


def test_code_of_the_users_is_never_stored(folder, kuhn):
    class Free(jaxcfr.Operator):
        def apply(self, plans, player, board):
            return 0 * plans[player]

    assert is_built_in((jaxcfr.dcfr(), kuhn.arrays))
    assert not is_built_in(jaxcfr.dcfr(alpha=lambda count: 1.5))
    assert not is_built_in(kuhn.with_operators([x + Free() for x in kuhn.operators]).arrays)
    jaxcfr.solve("matching_pennies", Hedge(), iterations=1)
    assert not list(folder.iterdir())


def test_unlike_rivers_share_their_programs(folder, monkeypatch):
    jaxcfr.solve(Spot("Kh9d5c3s2h", 200, 900, WIDE, "TT+,AQs+", bets="66%"), iterations=1)
    forbid_lowering(monkeypatch)
    other = Spot("QsJh7s4d4c", 90, 400, "77+,A9s+", WIDE, bets="25%,60%,125%", raises="2.5x,a")
    result = jaxcfr.solve(other, iterations=10)
    assert result.nash_conv == pytest.approx(jaxcfr.nash_conv(result.game, result.policy), 1e-6)


@pytest.mark.parametrize("seed", range(20))
def test_every_sequence_of_a_padded_river_has_a_slot_below_its_parent(seed):
    random = np.random.default_rng(seed)

    def sizes(most):
        return ",".join(f"{x}%" for x in random.integers(20, 200, random.integers(1, most + 1)))

    stack = int(random.integers(50, 3000))
    game = jaxcfr.load(Spot("Kh9d5c3s2h", 100, stack, "AA", "QQ", bets=sizes(7), raises=sizes(2)))
    for player, decisions in enumerate(game.outline.players):
        treeplex, slot = game.stages[0].players[player].treeplex, game.numberings[player].slot
        assert len(set(slot.tolist())) == decisions.num_sequences
        parents = [
            np.broadcast_to(x.parent[:, None], x.mask.shape).ravel() for x in treeplex.blocks
        ]
        parent = np.concatenate([[0], *parents])[slot]
        np.testing.assert_array_equal(parent[1:], slot[decisions.parent[decisions.owner[1:]]])
        assert (parent[1:] < slot[1:]).all()


def test_a_policy_moves_between_spots_that_pad_its_hands_differently(monkeypatch):
    spot = dataclasses.replace(small_turn(), ip=WIDE)
    padded = jaxcfr.load(spot)
    monkeypatch.setattr(structure, "MOST_SPARE", 0)
    tight = jaxcfr.load(spot)
    assert padded.shapes[0][1] > tight.shapes[0][1]
    for source, target in (padded, tight), (tight, padded):
        policy = jaxcfr.uniform_policy(source)
        assert jaxcfr.betting.lift(target, policy).to_dict() == policy.to_dict()


@pytest.mark.lengthy
def test_cores_share_a_spot_unasked_and_keep_its_bits(monkeypatch):
    monkeypatch.setattr(starting, "usable_cores", lambda: 3)
    game, devices, settings = jaxcfr.load(small_turn()), jax.devices(), dict(jax.config.values)
    assert starting.usual_devices(game, jaxcfr.cfr()) is None  # it is too small
    monkeypatch.setattr(starting, "_WORTH_SHARING", 0)
    assert starting.usual_devices(game, jaxcfr.mccfr_outcome()) is None

    shared, alone = (jaxcfr.solve(game, iterations=12, devices=count) for count in (None, 1))
    assert (shared.devices, alone.devices) == (3, 1)
    returned = ForkingPickler.loads(ForkingPickler.dumps(shared))  # as by a worker in a pool
    assert_same_bits(returned, alone)
    assert_same_bits(shared, alone)
    assert (jax.devices(), jax.config.values) == (devices, settings)


@pytest.mark.parametrize("power", [0.5, 1, 1.5, 2])
@pytest.mark.parametrize("needed", [12, 130, 900, 30_000])
def test_forecast_checks_are_few_and_end_soon_after_the_target(power, needed):
    checks, done = [], 0
    while done < needed:
        done = forecast_check(checks, done, target=1)
        checks.append(Check(done, (needed / done) ** power, 0, 0))
    assert done <= 1.1 * needed + 2
    assert len(checks) <= 60 if needed > 2_000 else len(checks) <= 10 / min(power, 1) + 2


def test_ctrl_z_waits_for_the_end_of_a_call(monkeypatch):
    raised = []
    monkeypatch.setattr(signal, "raise_signal", raised.append)
    usual = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    try:
        with suspension_held():
            os.kill(os.getpid(), signal.SIGTSTP)
            assert not raised
        assert raised == [signal.SIGTSTP]
        assert signal.getsignal(signal.SIGTSTP) == signal.SIG_DFL
    finally:
        signal.signal(signal.SIGTSTP, usual)
