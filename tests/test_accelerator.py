"""The command that checks and times a device, and its count of kernels."""

import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from jaxcfr.holdem import Spot

BENCHMARKS = Path(__file__).parents[1] / "experiments" / "benchmarks"
RANGES = "AA,KQs:0.6,76s", "QQ:0.8,AKo:0.7"
TURN = Spot("Kh9h5c3c", 100, 100, *RANGES, "a", "a")

LOOPS = """\
%test (p: s32[]) -> pred[] {
  ROOT %less = pred[] fusion(%p), kind=kLoop, calls=%test
}
%short (p: s32[]) -> s32[] {
  %p = s32[] parameter(0)
  ROOT %copied = s32[] copy(%p)
}
%long (p: s32[]) -> s32[] {
  %start = ((s32[]), u32[]) fusion-start(%p), calls=%short
  %done = s32[] fusion-done(%start)
  ROOT %inner = s32[] while(%done), condition=%test, body=%short, {"known_trip_count":{"n":"5"}}
}
%step (p: s32[]) -> s32[] {
  ROOT %either = s32[] conditional(%p, %p, %p), branch_computations={%short, %long}
}
ENTRY %main (p: s32[]) -> s32[] {
  %once = s32[] copy(%p)
  ROOT %outer = s32[] while(%once), condition=%test, body=%step
}
"""


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(BENCHMARKS)


def in_this_process(seconds, *arguments):
    import accelerator_workers

    return accelerator_workers.measure(*arguments)


@pytest.mark.parametrize("is_whole", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_quick_mode_times_and_draws(is_whole, tmp_path, monkeypatch, capsys):
    import accelerator

    arguments = ["accelerator.py", "--quick", "--cpu", "--out", str(tmp_path)]
    if not is_whole:  # each of five processes would import JAX and compile
        arguments += ["--only", "kuhn"]
        monkeypatch.setattr(accelerator, "worker", in_this_process)
    monkeypatch.setattr(sys, "argv", arguments)
    assert accelerator.main() == 0
    assert "| kuhn |" in capsys.readouterr().out
    results = json.loads((tmp_path / "results.json").read_text())
    assert [check["same_bits"] for check in results["checks"].values()] == [True] * is_whole
    kuhn, bandwidth = results["cases"]["kuhn"], results["device"]["gb_per_second"]
    assert kuhn["floor_ms"] == pytest.approx(1e3 * kuhn["bytes"] / (1e9 * bandwidth))
    assert min(kuhn[key] for key in ("kernels", "iteration_ms", "host_peak_mb")) > 0
    assert (tmp_path / "chart.png").read_bytes().startswith(b"\x89PNG")


def test_a_cpu_is_no_accelerator(tmp_path, monkeypatch, capsys):
    import accelerator

    monkeypatch.setattr(accelerator, "worker", lambda *_, **__: {"platform": "cpu"})
    monkeypatch.setattr(sys, "argv", ["accelerator.py", "--quick", "--out", str(tmp_path)])
    with pytest.raises(SystemExit, match="1"):
        accelerator.main()
    assert "no accelerator" in capsys.readouterr().err


def test_a_check_fails_on_other_bits_a_difference_or_an_error():
    from accelerator import verdict

    def passed(*runs):
        return "error" not in verdict(*({"numbers": run, "dtype": "float64"} for run in runs))

    assert passed([1.0], [1.0], [1 + 1e-12])
    assert not passed([1.0], [1 + 1e-15], [1.0])
    assert not passed([1.0], [1.0], [1 + 1e-6])
    assert not passed([1.0], [1.0], [1.0, 1.0])
    assert not passed(*[[float("nan")]] * 3)
    assert verdict(*[{"error": "the process ended"}] * 3) == {"error": "the process ended"}


def test_a_choice_is_won_only_with_the_same_answer():
    from accelerator import contest

    def outcome(milliseconds, number=1.0):
        other = {"iteration_ms": milliseconds, "numbers": [number]}
        found = contest("boards", {"iteration_ms": 2, "numbers": [1.0]}, other)
        return found.get("winner") or found["error"]

    assert list(map(outcome, (1, 2.02, 6))) == ["in turn, 2.00x", "level", "at once, 3.00x"]
    assert outcome(1, 1.01) == outcome(1, float("nan")) == "the answers differ"


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("name", "game"),
    [
        ("blocks", "leduc(ranks=8)"),
        ("showdowns", Spot("Kh9d5c3s2h", 100, 100, *RANGES, "a", "a")),
        pytest.param("showdowns", TURN, marks=pytest.mark.slow),
        pytest.param("boards", TURN, marks=pytest.mark.slow),
    ],
)
def test_the_other_way_is_another_program_with_the_same_answer(name, game):
    from accelerator_workers import choice

    usual, other = choice(1e-4, game), choice(1e-4, game, name)
    assert other["numbers"] == pytest.approx(usual["numbers"], rel=1e-5, abs=1e-5)
    assert other["kernels"] != usual["kernels"]


def test_a_run_ends_at_its_deadline_and_names_what_is_left(tmp_path, monkeypatch, capsys):
    import accelerator

    now, device = [0.0], {"platform": "gpu", "kind": "", "versions": {"jax": ""}}

    def hanging(seconds, task, *_, **__):
        if task == "device":
            return device | {"gb_per_second": 1}
        now[0] += seconds
        return {"error": "stopped"}

    monkeypatch.setattr(accelerator, "worker", hanging)
    monkeypatch.setattr(accelerator, "time", SimpleNamespace(monotonic=lambda: now[0]))
    arguments = ["accelerator.py", "--only", "benchmark", "loop", "dcfr", "--out", str(tmp_path)]
    monkeypatch.setattr(sys, "argv", arguments)
    assert accelerator.main() == 1
    assert now == [8 * 60]
    assert capsys.readouterr().out.splitlines()[-3:] == [
        "FAILED: leduc flop river",
        "",
        "For the rest, run it again with --only "
        "goofspiel-5 liars-dice battleship battleship-52m loop dcfr",
    ]


@pytest.mark.lengthy
def test_it_needs_neither_openspiel_nor_platformdirs(tmp_path, monkeypatch):
    for name in "pyspiel", "open_spiel", "platformdirs":
        (tmp_path / f"{name}.py").write_text("raise ImportError")
    paths = filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")])
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))
    command = [sys.executable, BENCHMARKS / "accelerator.py", "--cpu", "--quick", "--only", "kuhn"]
    subprocess.run([*command, "--out", tmp_path], check=True)


def test_kernels_are_counted_through_loops_and_branches(kuhn):
    from accelerator_kernels import kernels_per_iteration

    assert kernels_per_iteration(LOOPS, kuhn) == 1 + 1 + 5 * 2
