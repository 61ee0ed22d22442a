"""The command line, used as a person would."""

import csv
import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesbandits as bb
from bayesbandits.cli import main

FILES = {
    "counts.csv": "Variant;Impressions;Clicks\nA;1000;120\nB;1000;100\nB;50;\n",
    "rows.csv": "arm,outcome,propensity\n" + "A,1,0.5\nB,0,0.5\n" * 200 + "A,,0.5\n",
    "events.csv": "arm,outcome\nA,1\nA,5\nB,0\n",
    "doses.csv": "Dose;Side Effect;sex\n2,5;1,0;f\n7;2;m\n5;;f\n",
    "linear.py": "import bayesbandits as bb\nprint('hi')\nmodel=bb.linear_model(['007', 'NA'], 2)",
    "doses.py": """
import numpy as np, pymc as pm, bayesbandits as bb
with pm.Model(coords={"sexes": ["f", "m"]}) as line:
    base = pm.Normal("base", dims="sexes")[pm.Data("sex", np.array([0]))]
    pm.Normal("side_effect", base + pm.Normal("slope") * pm.Data("dose", [0.0]), 1, observed=[0.0])
model = bb.RewardModel(line, {"dose": [0, 2.5, 5]})
""",
    "coins.py": """
import bayesbandits as bb
model, policy, HORIZON = ["A", "B"], bb.ExploreThenCommit(pulls=5), 50
environment = bb.Environment.from_ratings({"arm": ["A", "B"], "reward": [0, 1]})
""",
    "broken.py": "x = 1\nmodel = undefined\n",
    "syntax.py": "model = (\n",
    "number.py": "model = 3\n",
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text, "utf-8")


@pytest.fixture
def answer(capsys):
    def run(command):
        main([*command.split(), "--json"])
        return json.loads(capsys.readouterr().out)

    return run


def column(rows, name):
    return [row[name] for row in rows]


def test_counts_give_the_known_chance_of_being_best(answer, capsys):
    result = answer("recommend counts.csv")
    assert (result["outcomes"], result["pending"]) == (2000, 50)
    assert column(result["arms"], "allocation") == pytest.approx([0.923, 0.077], abs=0.004)
    flipped = answer("recommend counts.csv --minimize --floor 0.25")["arms"]
    assert flipped[0]["allocation"] == pytest.approx(0.25 + 0.5 * 0.077, abs=0.002)
    main(["recommend", "counts.csv"])
    assert re.search(r"^A +1,000 +0\.120\d+ .* 92\.\d%$", capsys.readouterr().out, re.M)


def test_other_families(answer):
    # Gamma(1, 1/2), as the mean is 2.
    rates = column(answer("recommend events.csv --family poisson")["arms"], "mean")
    assert rates == pytest.approx([7 / 2.5, 1 / 1.5], rel=0.02)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"arm": ["A", "B"] * 200, "outcome": rng.normal([1.0, 1.1] * 200)})
    for scale, shift in [(1e-4, 0), (1e3, 1e6)]:
        table.assign(outcome=table["outcome"] * scale + shift).to_csv("normal.csv")
        arms = pd.DataFrame(answer("recommend normal.csv")["arms"])
        means = table.groupby("arm")["outcome"].mean().tolist()
        assert ((arms["mean"] - shift) / scale).tolist() == pytest.approx(means, abs=0.002)
        assert (arms["sd"] / scale).tolist() == pytest.approx([200**-0.5] * 2, rel=0.1)


def test_a_model_file_gives_what_python_gives(answer):
    bandit = bb.Bandit(runpy.run_path("doses.py")["model"], seed=0)
    bandit.learn({"dose": [2.5, 7], "side_effect": [1, 2], "sex": ["f", "m"]})
    result = answer("recommend doses.py --context sex=m doses.csv")
    assert column(result["arms"], "mean") == bandit.summary({"sex": "m"})["mean"].tolist()
    assert result["pending"] == 1


def test_vectors_and_histories(answer):
    bandit = bb.Bandit(bb.linear_model(["NA", "007"], 2), seed=0)
    for x in range(-4, 5):
        decision = bandit.select({"x": [1.0, x]})
        bandit.update(decision, x * (decision.arm == "NA"))
    bandit.select({"x": [1.0, 0.0]})
    history, expected = bandit.history(), bandit.summary({"x": [1, 2]})["mean"][["007", "NA"]]
    history.to_parquet("log.parquet")
    history[["x[0]", "X 1"]] = np.stack(history.pop("x"))
    history.to_csv("log.csv")
    for name in ("log.parquet", "log.csv"):
        result = answer(f"recommend linear.py {name} --context x=1,2")
        assert column(result["arms"], "mean") == pytest.approx(expected.tolist(), abs=0.03)
        assert (result["outcomes"], result["pending"]) == (9, 1)


def test_labels_stay_text(answer):
    labels = ["=1+1", "007", "NA", "<script>alert(1)</script>", "$a^$ & $b$", "@x", "Mar 1", "碍"]
    pd.DataFrame({"arm": labels * 4, "outcome": [0, 1] * 16}).to_csv("log.csv")
    result = answer("recommend log.csv --csv out.csv --report out.html")
    assert column(result["arms"], "arm") == labels
    assert column(result["diagnosis"], "check") == ["engine", "fit", "drift", "prior"]
    _, *rows = csv.reader(Path("out.csv").read_text("utf-8-sig").splitlines())
    assert column(rows, 0) == [a if a in ("NA", "碍") else f"'{a}" for a in labels]
    page = Path("out.html").read_text("utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    assert re.findall(r'src="(.{5})', page) == ["data:"] * 2


def test_doubtful_arms_are_pointed_out(answer):
    Path("log.csv").write_text("arm,outcome\nnew,\nRed,1\nred,0\n")
    case, prior = answer("recommend log.csv")["warnings"]
    assert "'Red', 'red' differ only in case" in case
    assert "'new' rests on no outcome" in prior


def test_evaluate_holds_out_what_it_trains_on(answer):
    result = answer("evaluate rows.csv --report out.html")
    counts = [result[name] for name in ("trained_on", "evaluated_on", "pending", "logged")]
    assert counts == [200, 200, 1, 0.5]
    assert column(result["estimators"], "estimate") == pytest.approx([1] * 4, abs=0.02)
    untrained = answer("evaluate rows.csv --train 0")["estimators"]
    assert column(untrained, "estimate") == pytest.approx([0.5] * 4, abs=0.02)
    (replay,) = answer("evaluate coins.py rows.csv --outcome outcome --learning")["estimators"]
    assert replay["estimate"] == pytest.approx(1 - 5 / replay["rows"])


def test_simulate(answer):
    result = answer("simulate coins.py --runs 2 --report out.html")
    assert result["horizon"] == 50
    assert result["policies"] == [{"policy": "model", "regret": 5, "se": 0, "runs": 2}]


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("recommend", "required: LOG"),
        ("recommend nothing.csv", "nothing.csv: No such file"),
        ("recommend .", "a folder"),
        ("recommend doses.py", "a log must follow"),
        ("recommend rows.csv doses.py", "doses.py: a log must follow"),
        ("recommend nothing.py rows.csv", "nothing.py: No such file"),
        ("recommend broken.py rows.csv", "broken.py, line 2: NameError"),
        ("recommend syntax.py rows.csv", "SyntaxError.*line 1"),
        ("recommend number.py rows.csv", "number.py: expected a RewardModel"),
        ("recommend doses.py rows.csv", "no column 'side_effect'"),
        ("recommend doses.py doses.csv", "--context sex=VALUE"),
        ("recommend doses.py doses.csv --context sex=x", "one of 'f', 'm'"),
        ("recommend doses.py doses.csv --minimize", "only with no model file"),
        ("recommend linear.py rows.csv --outcome outcome", "row 2, column 'arm': 'A' is not among"),
        ("recommend coins.py events.csv --count n", "no column 'n'"),
        (
            "recommend events.csv --family bernoulli",
            "events.csv: row 3, column 'outcome': 5.* is not 0 or 1",
        ),
        ("recommend rows.csv --floor 0.7", "more than 1"),
        ("recommend rows.csv --seed -1", "--seed: must be a whole number"),
        ("recommend rows.csv --encoding klingon", "not a known text encoding"),
        ("recommend rows.csv --csv ./rows.csv", "would overwrite"),
        ("recommend rows.csv --report no/such.html", "folder that exists"),
        ("evaluate counts.csv", "no column 'propensity'"),
        ("evaluate rows.csv --train 1", "below 1"),
        ("simulate doses.py", "must define 'environment'"),
    ],
)
def test_bad_input_gets_one_line(capsys, command, words):
    with pytest.raises(SystemExit) as stop:
        main(command.split())
    output = capsys.readouterr()
    assert stop.value.code in (1, 2)
    assert not output.out
    assert re.fullmatch(f"(hi\n)?bayesbandits: error: .*{words}.*\n", output.err)


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "bayesbandits", "recommend", "--help"]
    root = Path(bb.__file__).parents[1]
    result = subprocess.run(command, capture_output=True, text=True, check=True, cwd=root)
    assert "--report" in result.stdout
    assert "numpy" not in result.stderr


@pytest.mark.parametrize("model_file", ["", "ads.py"])
def test_an_exported_history_is_read_by_its_statuses(answer, model_file):
    Path("ads.py").write_text("import bayesbandits as bb\nmodel = bb.bernoulli_model(['A'])")
    expiry = bb.Expiry(outcome=0, rounds=100)
    live = bb.Bandit(bb.bernoulli_model(["A"]), propensities=True, expiry=expiry)
    live.learn({"arm": ["A"], "reward": [0], "n": [50]}, count="n")
    for decision in live.select_many(200)[9::10]:
        live.update(decision, 1)
    live.history().to_csv("history.csv")
    recommended = answer(f"recommend {model_file} history.csv")
    assert (recommended["outcomes"], recommended["pending"]) == (150, 100)
    assert column(recommended["arms"], "mean") == pytest.approx([11 / 152], abs=0.001)
    evaluated = answer(f"evaluate {model_file} history.csv --train 0")
    assert (evaluated["evaluated_on"], evaluated["logged"]) == (100, pytest.approx(0.1))
