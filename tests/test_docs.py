"""The manual is true: its examples run, its links and names exist, and its table fits the code."""

import functools
import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import pytest

import jaxcfr
from jaxcfr.algorithms import ALGORITHMS

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").rglob("*.md"))]
QUICK = ("README", "first-solve", "own-game", "games")


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.lengthy] * (page.stem not in QUICK))
        for page in PAGES
        if BLOCK.search(page.read_text())
    ],
)
def test_examples(page, tmp_path):
    """A page's `python` blocks print what they say, and then its `console` blocks succeed."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {
        **os.environ,
        "PATH": path,
        "JAX_COMPILATION_CACHE_DIR": jax.config.jax_compilation_cache_dir,
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    blocks = BLOCK.findall(page.read_text())
    code = "\n".join(text for kind, text in blocks if kind == "python")
    (tmp_path / "example.py").write_text(code)
    printed = subprocess.check_output(
        [sys.executable, "example.py"], cwd=tmp_path, env=environment, text=True
    )
    assert printed.splitlines() == re.findall(r"^# > (.*)$", code, re.MULTILINE)

    for kind, text in blocks:
        for command in re.findall(r"^\$ (.*)$", text, re.MULTILINE) if kind == "console" else []:
            subprocess.run(command, shell=True, check=True, cwd=tmp_path, env=environment)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """As GitHub and MkDocs both make them from headings."""
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_source_names_only_pages_that_exist():
    folders = "jaxcfr", "games", "experiments"
    text = "".join(path.read_text() for x in folders for path in (ROOT / x).rglob("*.py"))
    assert [x for x in re.findall(r"docs/[\w/-]+\.md", text) if not (ROOT / x).exists()] == []


def test_full_names_exist():
    """The guides leave arguments and fields to the reference, and point to it by these names."""
    text = "".join(prose(page) for page in PAGES if page.name != "CHANGELOG.md")
    for name in set(re.findall(r"`jaxcfr\.([\w.]+)`", text)) - {"games"}:
        functools.reduce(getattr, name.split("."), jaxcfr)


def test_every_experiment_is_listed():
    listed = re.findall(r"(\w+\.py)`", (ROOT / "docs" / "experiments.md").read_text())
    scripts = [x for x in (ROOT / "experiments").rglob("*.py") if "def main(" in x.read_text()]
    assert set(listed) == {x.name for x in scripts if not x.stem.endswith(("_workers", "_checks"))}


class OwnRule(jaxcfr.Rule):
    """Its traits are those of a rule that defines only `update`."""


def test_the_table_of_what_works_follows_the_traits():
    def row(label, solver, takes_rule):
        traits = solver.traits
        flags = traits.any_game, traits.buckets, takes_rule, takes_rule and traits.any_rule
        flags += traits.warm_start, traits.samples, traits.without_tree
        return f"| {label} |" + "".join(" yes |" if flag else " |" for flag in flags)

    header = "algorithm | function | any game | buckets | own rule | backup | warm start | samples"
    rows = [f"| {header} | no tree |", "|---" * 9 + "|"]
    for name, make in ALGORITHMS.items():
        takes_rule = "rule" in inspect.signature(make).parameters
        rows.append(row(f"`{name}` | `jaxcfr.{make.__name__}`", make(), takes_rule))
    rows.append(row("your own | `jaxcfr.Solver`", jaxcfr.Solver(OwnRule()), takes_rule=True))
    table = "\n".join(rows)
    page = (ROOT / "docs" / "guides" / "algorithms.md").read_text()
    assert f"\n\n{table}\n\n" in page, f"the page should have this table:\n{table}"
