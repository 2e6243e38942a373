import json
import os
import pty
import signal
import subprocess
import sys
import time

import pytest

import jaxcfr
from jaxcfr.cli.terminal import printable

COMMAND = [sys.executable, "-m", "jaxcfr"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


def cli(line, status=0):
    done = subprocess.run(COMMAND + line.split(), capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done


def cli_json(line):
    done = cli(f"{line} --json")
    assert done.stderr == ""
    return json.loads(done.stdout)


def test_solve_then_read_the_answer_back(tmp_path):
    solved = cli_json("solve kuhn --target 1e-5 --out run --export p.json --plot curve.png")
    assert solved["converged"]
    assert solved["exploitability"] == solved["nash_conv"] / 2 <= 1e-5
    assert solved["values"] == pytest.approx([-1 / 18, 1 / 18], abs=1e-4)
    assert solved["seconds"].keys() == {"build", "jit", "iterate", "evaluate"}
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
    for path in ("run", "p.json"):
        assert cli_json(f"evaluate kuhn {path}")["nash_conv"] == pytest.approx(solved["nash_conv"])

    (row,) = cli_json("show kuhn run --player 1 --infoset K --limit 1")["infosets"]
    assert row["infoset"] == "K check"
    assert row["probabilities"]["bet"] > 0.999
    assert row["regrets"].keys() == {"check", "bet"}
    assert "K check" in cli("show kuhn run").stdout


def test_resume_counts_the_total(kuhn):
    cli("solve kuhn --algorithm cfr+ --iterations 10 --out run")
    resumed = cli_json("solve kuhn --resume run --iterations 100")
    assert resumed["nash_conv"] == jaxcfr.solve(kuhn, "cfr+", 100).nash_conv
    current = jaxcfr.nash_conv(kuhn, jaxcfr.solve(kuhn, "cfr+", 10).current_policy)
    assert cli_json("evaluate kuhn run --current")["nash_conv"] == pytest.approx(current)


def test_info_games_and_exact():
    info = cli_json("info leduc")
    assert (info["players"], info["infosets"], info["sequences"]) == (2, [468] * 2, [1093] * 2)
    assert info["bytes"] == jaxcfr.load("leduc").nbytes
    assert cli_json("info openspiel:leduc_poker")["bytes"] > 8 * 4920
    assert cli_json("evaluate leduc")["nash_conv"] == pytest.approx(4.747222)
    assert cli_json("solve kuhn --exact")["values"][0] == pytest.approx(-1 / 18)
    specs = {game["name"]: game["spec"] for game in cli_json("games")["games"]}
    assert list(specs) == jaxcfr.game_names() and {"kuhn", "pig", "blotto", "2048"} < set(specs)
    assert jaxcfr.load(specs["leduc"]).tree.histories == info["histories"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("solve poker", "Valid: 2048"),
        ("solve openspiel:poker", "leduc_poker"),
        ("info openspiel:chess", "--max-histories"),
        ("info leduc --max-histories 100", "too large"),
        ("solve kuhn --algorithm best", "Valid: regret-matching"),
        ("solve kuhn --out missing/run", "does not exist"),
        ("solve kuhn --export policy.txt", ".json or .csv"),
        ("solve kuhn --out a.json --export a.json", "overwrite the checkpoint"),
        ("solve kuhn --exact --iterations 5", "takes no --iterations"),
        ("evaluate kuhn missing", "No such file"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(line, message):
    done = cli(f"{line} --json", status=2)
    assert done.stdout == ""
    assert message in done.stderr
    assert done.stderr.count("\n") == 1


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_run(tmp_path, kuhn, sent):
    line = "solve kuhn --algorithm cfr --time-limit 100 --out run --save-every 0.3 --json"
    with subprocess.Popen(COMMAND + line.split(), stdout=subprocess.PIPE) as process:
        while not (tmp_path / "run").exists() and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(sent)
        stopped = json.loads(process.communicate()[0])
    assert process.returncode == 130
    resumed = jaxcfr.solve(kuhn, iterations=stopped["iterations"], resume=tmp_path / "run")
    assert resumed.history[-1]._asdict() == stopped["history"][-1]


def test_a_terminal_shows_progress_and_ctrl_c_rescues_an_unsaved_run(tmp_path, kuhn, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    line = "solve kuhn --algorithm cfr --time-limit 100"
    with subprocess.Popen(COMMAND + line.split(), stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        while b"exploitability" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        while b".npz" not in shown:
            shown += os.read(screen, 4096)
    (rescued,) = (tmp_path / "state" / "jaxcfr").iterdir()
    assert jaxcfr.nash_conv(kuhn, jaxcfr.load_policy(kuhn, rescued)) < 1


def test_the_compilation_cache_is_filled_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    cli("solve kuhn --iterations 5")
    filled = set((tmp_path / "cache/jaxcfr/compiled").iterdir())
    assert any("advance" in path.name for path in filled)
    cli_json("solve kuhn --iterations 9")
    assert set((tmp_path / "cache/jaxcfr/compiled").iterdir()) == filled


def test_help_needs_no_jax_and_the_catalogue_no_openspiel():
    script = """
import sys
sys.modules[sys.argv.pop()] = sys.modules["pyspiel"] = None
from jaxcfr.cli.app import main
main()
"""
    for *arguments, text in [("--help", "jax", "evaluate"), ("games", "open_spiel", "leduc")]:
        command = [sys.executable, "-c", script, *arguments]
        assert text in subprocess.check_output(command, text=True)


def test_names_cannot_steer_a_terminal():
    assert printable("a\x1b[2J\n[red]é\u202e") == r"a\x1b[2J\n[red]é\u202e"
