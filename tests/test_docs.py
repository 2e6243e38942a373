"""Runs each page's `python` and `console` blocks in order, and compares what Python prints."""

import os
import re
import subprocess
import sys
from pathlib import Path

import jax
import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
QUICK = "README", "solving", "stating", "games", "game-files", "files", "policies", "jit"


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.lengthy] * (page.stem not in QUICK))
        for page in PAGES
        if BLOCK.search(page.read_text())
    ],
)
def test_examples(page, tmp_path):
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


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
