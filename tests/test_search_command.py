import json

import pytest
from typer.testing import CliRunner
from unoptimised import unoptimised_compiles  # noqa: F401

from jaxcfr.cli.app import app

ENTRY = """EFG 2 R "Entry" { "Entrant" "Incumbent" }
p "" 1 1 "" { "out" "in" } 0
t "" 1 "" { 0, 2 }
p "" 2 1 "" { "fight" "share" } 0
t "" 2 "" { -1, -1 }
t "" 3 "" { 1, 1 }
"""


def search(line):
    return CliRunner().invoke(app, ["search", *line.split()], catch_exceptions=False).stdout


def searched(line):
    return json.loads(search(f"{line} --json"))


def test_a_file_is_solved_or_searched(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "entry.efg").write_text(ENTRY)
    found = searched("entry.efg")
    assert (found["values"], found["action"], found["exact"]) == ([1, 1], "in", True)
    assert found["action_values"] == {"out": [0, 2], "in": [1, 1]}
    assert ["out", "0", "2"] in map(str.split, search("entry.efg").splitlines())
    assert searched("entry.efg --depth 1")["action"] == "out"


def test_with_chance_first_there_is_no_action():
    pytest.importorskip("pyspiel")
    found = searched("openspiel:catch(rows=2,columns=5)")
    assert found["action"] is None
    assert [values[0] for values in found["outcome_values"].values()] == [-1, 1, 1, 1, -1]
    assert found["values"] == pytest.approx([0.2])


def test_an_openspiel_game_is_pruned_with_no_depth():
    pytest.importorskip("pyspiel")
    game = "openspiel:nim(pile_sizes=2;3;4)"
    full, pruned = searched(game), searched(f"{game} --pruning star1")
    assert [pruned[key] for key in ("values", "action", "exact")] == [[1, -1], full["action"], True]
    assert pruned["action_values"].items() < full["action_values"].items()
    assert pruned["nodes"] < full["nodes"] / 3


def test_array_rules_are_solved_exactly():
    found = searched("pig(goal=10)")
    assert found["action"] == "roll"
    assert (found["values"][0] + 1) / 2 == pytest.approx(0.70942, abs=1e-5)


def test_array_rules_are_searched_to_a_depth():
    found = searched("pig --depth 2")
    assert found["action"] == "roll"
    assert found["values"] == found["action_values"]["roll"]
    assert found["action_values"]["hold"][0] == pytest.approx(0)


@pytest.mark.slow
def test_pruning_keeps_the_value():
    full, pruned = searched("pig --depth 4"), searched("pig --depth 4 --pruning star1")
    assert pruned["values"] == pytest.approx(full["values"])
    assert pruned["nodes"] <= full["nodes"]


@pytest.mark.slow
def test_samples_follow_the_seed():
    first, again, other = (searched(f"pig --depth 3 --samples 2 --seed {s}") for s in (1, 1, 2))
    assert first == again != other
    assert first["standard_error"][0] > 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("pig --pruning star1", "--pruning needs --depth"),
        ("pig --depth 2 --seed 1", "--seed needs --samples"),
        ("kuhn --pruning star1", "star1 needs bounds"),
        ("kuhn --pruning alpha-beta", "hidden information"),
        ("openspiel:tic_tac_toe --max-histories 9", "or a larger max_histories"),
        ("pig --depth 2 --pruning star3", "unknown pruning"),
        ("pig --max-histories 9", "use --max-nodes"),
        ("kuhn --depth 2 --samples 2", "--samples is for .* array rules"),
        ("openspiel:kuhn_poker", "hidden information"),
        ("openspiel:connect_four", "connect_four is too large: .* smaller depth .--depth.$"),
        ("openspiel:chess --depth 8", "to a depth of 8 is too large"),
    ],
)
def test_refusals_name_the_cause(line, message):
    if "openspiel" in line:
        pytest.importorskip("pyspiel")
    with pytest.raises(ValueError, match=message):
        search(line)
