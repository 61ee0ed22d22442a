"""The demo and the code in the docs run."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

import bayesbandits as bb
from bayesbandits.cli import main

ROOT = Path(__file__).parents[1]


def test_demo(capsys):
    main(["demo"])
    output = capsys.readouterr().out
    assert re.search(r"^ed50 +12\.0 ", output, re.M)
    assert "r_hat" in output
    assert "p_best" in output
    ours, uniform = (
        int(re.search(rf"{n} +(\d+)", output)[1]) for n in ("Thompson sampling", "Uniform play")
    )
    # An independent implementation makes about 265 mistakes, and one run's sd is about 25.
    assert ours == pytest.approx(265, abs=75)
    assert uniform == pytest.approx(0.9 * 1797, abs=60)


def test_help_does_not_import_pymc():
    command = [sys.executable, "-X", "importtime", "-m", "bayesbandits", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "demo" in result.stdout
    assert "pymc" not in result.stderr


PAGES = [
    p
    for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in p.read_text("utf-8")
]


@pytest.mark.sweep("README.md", "tutorial.md", "loop.md")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_code_in_the_docs_runs(page):
    scope = {}
    for block in re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.S):
        for extra in re.findall(r"^(?:import|from) (bambi|fastapi)\b", block, re.M):
            pytest.importorskip(extra)
        exec(block, scope)
    assert "bb" in scope


def test_the_reference_places_each_public_name_once():
    hook = runpy.run_path(str(ROOT / "docs/reference.py"))["on_page_markdown"]
    page = hook((ROOT / "docs/reference.md").read_text("utf-8"))
    names = re.findall(r"^::: bayesbandits\.(\w+)", page, re.M)
    assert sorted(names) == sorted(bb.__all__)
