import json
import os
import pty
import signal
import subprocess
import sys
import time
import zipfile
import zlib

import pytest

import jaxcfr
from jaxcfr.cli.jax_setup import compilation_cache
from jaxcfr.cli.output import printable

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
    assert solved["converged"] and solved["device"] == "cpu"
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


@pytest.mark.lengthy
def test_resume_counts_the_total(kuhn):
    cli("solve kuhn --algorithm cfr+ --iterations 10 --out run")
    resumed = cli_json("solve kuhn --resume run --iterations 100")
    assert resumed["nash_conv"] == jaxcfr.solve(kuhn, "cfr+", 100).nash_conv
    current = jaxcfr.nash_conv(kuhn, jaxcfr.solve(kuhn, "cfr+", 10).current_policy)
    assert cli_json("evaluate kuhn run --current")["nash_conv"] == pytest.approx(current)


@pytest.mark.lengthy
def test_info_games_and_exact():
    info = cli_json("info leduc")
    assert (info["players"], info["infosets"], info["sequences"]) == (2, [468] * 2, [1093] * 2)
    assert info["bytes"] == jaxcfr.load("leduc").nbytes
    assert cli_json("info openspiel:leduc_poker")["bytes"] > 8 * 4920
    assert cli_json("evaluate leduc")["nash_conv"] == pytest.approx(4.747222)
    assert cli_json("solve kuhn --exact")["values"][0] == pytest.approx(-1 / 18)
    specs = {game["name"]: game["spec"] for game in cli_json("games")["games"]}
    assert list(specs) == jaxcfr.game_names() and {"kuhn", "pig", "blotto", "2048"} < set(specs)
    assert jaxcfr.load(specs["leduc"]).outline.histories == info["histories"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("solve poker", "Valid: 2048"),
        ("solve openspiel:poker", "leduc_poker"),
        ("info openspiel:chess", "no memory holds them"),
        ("info leduc --max-histories 100", "too large"),
        ("solve kuhn --algorithm best", "Valid: regret-matching"),
        ("solve kuhn --out missing/run", "does not exist"),
        ("solve kuhn --export policy.txt", ".json or .csv"),
        ("solve kuhn --out a.json --export a.json", "--export would overwrite --out"),
        ("solve kuhn --exact --iterations 5", "takes no --iterations"),
        ("evaluate kuhn missing", "No such file"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(line, message):
    done = cli(f"{line} --json", status=2)
    assert done.stdout == ""
    assert message in done.stderr
    assert done.stderr.count("\n") == 1


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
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


@pytest.mark.lengthy
@pytest.mark.parametrize("hangs_up", [False, True])
def test_a_terminal_shows_progress_and_an_unsaved_run_is_rescued(
    tmp_path, kuhn, monkeypatch, hangs_up
):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    line = "solve kuhn --algorithm cfr --time-limit 100 --export p.json"
    with subprocess.Popen(COMMAND + line.split(), stdout=terminal, stderr=terminal) as process:
        os.close(terminal)
        shown = b""
        while b"exploitability" not in shown:
            shown += os.read(screen, 4096)
        if hangs_up:
            os.close(screen)
        process.send_signal(signal.SIGHUP if hangs_up else signal.SIGINT)
        while not hangs_up and b".npz" not in shown:
            shown += os.read(screen, 4096)
    assert process.returncode == (2 if hangs_up else 130)
    (rescued,) = (tmp_path / "state" / "jaxcfr").iterdir()
    saved, exported = (jaxcfr.load_policy(kuhn, path) for path in (rescued, "p.json"))
    assert jaxcfr.nash_conv(kuhn, saved) == pytest.approx(jaxcfr.nash_conv(kuhn, exported))


def test_a_hangup_stays_ignored_under_nohup():
    script = """
import atexit, signal
from jaxcfr.cli.app import main
atexit.register(lambda: print(signal.getsignal(signal.SIGHUP) == signal.SIG_IGN))
main()
"""
    command = ["nohup", sys.executable, "-c", script, "--help"]
    assert subprocess.check_output(command, text=True).endswith("True\n")


def test_a_closed_pipe_is_status_2_with_one_line():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "--help"], stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert done.returncode == 2
    assert done.stderr == "error: cannot write standard output: Broken pipe\n"


@pytest.mark.lengthy
def test_the_compilation_cache_is_filled_once_and_heals(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    lines = "solve kuhn --iterations 5", "evaluate kuhn"
    first = [cli_json(line)["nash_conv"] for line in lines]
    filled = set((tmp_path / "cache/jaxcfr/compiled").iterdir())
    (ours,), (jaxs,) = ([x for x in filled if word in x.name] for word in (".jaxcfr", "measure"))
    for path in (ours, jaxs):
        path.write_bytes(path.read_bytes()[:100])

    assert [cli_json(line)["nash_conv"] for line in lines] == first
    assert set((tmp_path / "cache/jaxcfr/compiled").iterdir()) == filled
    assert zlib.decompress(jaxs.read_bytes())
    assert zipfile.is_zipfile(ours)


@pytest.mark.parametrize("folder", ["ours", "the user's", "unwritable"])
def test_only_our_own_cache_is_trimmed(tmp_path, monkeypatch, folder):
    home = "/proc/none" if folder == "unwritable" else str(tmp_path)
    environment = {"XDG_CACHE_HOME": home, "JAX_COMPILATION_CACHE_MAX_SIZE": "250"}
    (compiled := tmp_path / "jaxcfr" / "compiled").mkdir(parents=True)
    if folder == "the user's":
        environment["JAX_COMPILATION_CACHE_DIR"] = str(compiled)
    monkeypatch.setattr(os, "environ", environment)
    for name, used, written in (("a", 9, 1), ("b", 2, 2), ("c", 3, 3)):
        (path := compiled / f"{name}-cache").write_bytes(bytes(100))
        os.utime(path, (used, written))
    with compilation_cache():
        assert ("JAX_COMPILATION_CACHE_DIR" in environment) == (folder != "unwritable")
    left = "".join(sorted(path.name[0] for path in compiled.iterdir()))
    assert left == ("ac" if folder == "ours" else "abc")


def test_help_needs_no_jax_and_the_catalogue_no_openspiel():
    script = """
import sys
sys.modules[sys.argv.pop()] = sys.modules["pyspiel"] = None
from jaxcfr.cli.app import main
main()
"""
    runs = [
        ("--help", "jax", "evaluate"),
        ("--help", "numpy", "solve"),
        ("games", "open_spiel", "leduc"),
    ]
    for *arguments, text in runs:
        command = [sys.executable, "-c", script, *arguments]
        assert text in subprocess.check_output(command, text=True)


def test_names_cannot_steer_a_terminal():
    assert printable("a\x1b[2J\n[red]é\u202e") == r"a\x1b[2J\n[red]é\u202e"
