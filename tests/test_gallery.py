"""The worked models earn their keep, and the committed notebooks are fit to read."""

import json
import re
import runpy
from pathlib import Path

import pytest
from scipy import stats

import bayesbandits as bb

ROOT = Path(__file__).parents[1]
# Fewer runs where each is slow, and more where each has its own world. The t test allows for
# their number.
RUNS = {"ad_clicks": 5, "store_offers": 5, "drifting_clicks": 8, "media_mix": 30, "user_type": 30}


@pytest.mark.parametrize("script", sorted(ROOT.glob("models/*.py")), ids=lambda path: path.stem)
@pytest.mark.slow
@pytest.mark.study
def test_a_worked_model_beats_independent_arms(script):
    scope = runpy.run_path(str(script))
    assert isinstance(scope["model"], bb.RewardModel)
    bandits = {name: bb.Bandit(scope[name]) for name in ("model", "independent")}
    gallery = (ROOT / "docs/gallery.md").read_text("utf-8")
    assert re.search(rf"^\| `{script.name}` .* `{bandits['model'].engine.name}` \|$", gallery, re.M)

    size = {"horizon": scope["HORIZON"], "runs": RUNS.get(script.stem, 10)}
    result = bb.simulate(scope["environment"], bandits, **size, seed=0, progress=False)
    shared, independent = result.regret.isel(round=-1).to_numpy()
    assert stats.ttest_rel(shared, independent, alternative="less").pvalue < 0.01


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_is_saved_with_clean_outputs(path):
    assert path.stat().st_size < 1_000_000
    cells = [c for c in json.loads(path.read_text("utf-8"))["cells"] if c["cell_type"] == "code"]
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    # Tracebacks and warnings carry the paths of whoever ran the notebook.
    assert not [o for o in outputs if o["output_type"] == "error" or o.get("name") == "stderr"]
