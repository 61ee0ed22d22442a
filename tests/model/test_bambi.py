"""Bambi models, against the real package."""

import json
import runpy

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import xarray as xr
from pytensor.compile.mode import Mode

import bayesbandits as bb
from bayesbandits.cli import main

bmb = pytest.importorskip("bambi")


def sample(n, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "x": rng.uniform(1, 5, n) ** (1 + seed / 10),  # later seeds reach further
            "z": rng.integers(3, size=n),
            "ad": rng.choice(["plain", "bold", "video"], n),
            "os": rng.choice(["ios", "android"], n),
            "shop": rng.choice([308, 1, 0, 7], n),
            "n": rng.integers(5, 9, n),
            "k": rng.integers(5, size=n),
            "share": rng.uniform(0.1, 0.9, n),
            "bought": rng.choice(["no", "yes"], n),
            "stars": pd.Categorical(rng.integers(1, 4, n), [1, 2, 3], ordered=True),
        }
    )
    return table.assign(y=rng.gamma(2, size=n) + table["x"] / 2 + (table["ad"] == "bold"))


DATA, FRESH = sample(60, 0), sample(12, 1)
ADS = {"ad": ["plain", "bold", "video"]}


def kink(x):
    return x.clip(lower=3)


FORMULAS = [
    ("y ~ ad * scale(x) + ad:os + center(z)", {}),
    ("y ~ 0 + ad + bs(x, df=6) + poly(z, 2) + np.log(x):os", {}),
    ("y ~ S(ad) + C(z) + I(x * (os == 'ios')) + kink(x) + C(x > 3) + binary(n, 6)", {}),
    ("y ~ x + (ad | shop) + (0 + x | os) + (1 | os:z) + (0 + os | shop)", {"family": "t"}),
    ("bought['yes'] ~ ad + (1 | shop)", {"family": "bernoulli", "link": "probit"}),
    ("p(k, n) ~ ad + x", {"family": "binomial"}),
    ("p(k, 9) ~ ad + offset(0.5)", {"family": "zero_inflated_binomial"}),
    ("k ~ ad + offset(np.log(n))", {"family": "negativebinomial"}),
    ("share ~ ad", {"family": "beta"}),
    (bmb.Formula("y ~ ad", "alpha ~ x"), {"family": "gamma", "link": "log"}),
    ("stars ~ ad + x", {"family": "cumulative"}),
]


@pytest.mark.sweep("0")
@pytest.mark.parametrize(("formula", "options"), FORMULAS, ids=range(len(FORMULAS)))
def test_predictions_and_likelihood_are_bambis_own(formula, options):
    spec = bmb.Model(formula, DATA, extra_namespace={"kink": kink}, **options)
    model = bb.RewardModel(spec, ADS)
    assert not spec.built
    assert (model.rows == DATA[list(model.rows)]).all(axis=None)
    program = model._model
    prior = bb.Bandit(model, seed=0).posterior(4, groups="prior")["prior"].to_dataset()
    names = [program.exported_names.get(p.name, p.name) for p in program.graph.parameters]
    theta = [prior[name].values[:, 0] for name in names]

    def columns(table):
        return {n: f.many(table[n], table.index) for n, f in program.schema.fields.items()}

    spec.build()
    right = spec.predict(xr.DataTree.from_dict({"posterior": prior}), data=FRESH, inplace=False)
    for name in spec.conditional_parameters:
        (found,) = program.quantities((name,)).batch(theta, columns(FRESH), len(FRESH))
        assert found == pytest.approx(right["posterior"][name].values[:, 0], rel=1e-6, abs=1e-9)

    built, (likelihood,) = spec.backend.model, program.likelihoods.values()
    (outcome,) = built.observed_RVs
    logp = pm.logp(outcome, built.rvs_to_values[outcome])
    own = [built[name.removesuffix("_centered")] for name in names]
    logp = pytensor.function(own, logp, mode=Mode("py", None), on_unused_input="ignore")
    right = np.array([logp(*values) for values in zip(*theta, strict=True)])
    likely = right > -20  # further out, links round differently
    assert likely.sum() > 20
    found = likelihood.by_row(theta, columns(DATA), len(DATA))
    assert found[likely] == pytest.approx(right[likely], rel=1e-5, abs=1e-9)


def test_a_regression_with_known_noise_is_exact_and_has_bambis_names():
    wide = bmb.Prior("Normal", mu=0, sigma=1000)
    priors = {"Intercept": wide, "x": wide, "ad": wide, "sigma": 1.5}
    gaps = DATA.assign(x=DATA["x"].mask(DATA.index < 5), z=np.nan)
    model = bb.RewardModel(bmb.Model("y ~ ad + x", gaps, priors=priors, dropna=True), ADS)
    (bandit := bb.Bandit(model, seed=0)).learn(model.rows)
    assert bandit.engine.name == "gaussian"
    rows = DATA[5:]
    design = np.c_[np.ones(55), rows["ad"] == "plain", rows["ad"] == "video", rows["x"]]
    intercept, plain, video, slope = np.linalg.lstsq(design, rows["y"])[0]
    posterior = bandit.posterior()["posterior"].mean(("chain", "draw"))
    found = [
        posterior["Intercept"],
        *posterior["ad"].sel(ad_dim=["plain", "video"]),
        posterior["x"],
    ]
    assert found == pytest.approx([intercept, plain, video, slope], abs=0.04)


SHOPS = "bmb.Model(\"bought['yes'] ~ ad + scale(x) + (1 | shop)\", DATA, family='bernoulli')"


def test_users_speak_in_columns_to_the_bandit_its_file_and_the_command(tmp_path, capsys):
    (tmp_path / "model.py").write_text(
        "from tests.model.test_bambi import *\n"
        f"model = bb.RewardModel({SHOPS}, ADS, open_dims=['shop'])"
    )
    model = runpy.run_path(str(tmp_path / "model.py"))["model"]
    bandit = bb.Bandit(model, seed=0)
    decision = bandit.select({"x": 2.5, "shop": 2})
    assert decision.inputs == {"ad": decision.arm, "x": 2.5, "shop": 2}
    bandit.update(decision, "yes")
    bandit.learn(DATA[:20].assign(shop=lambda rows: rows["shop"].replace(7, 8)))
    history = bandit.history()
    assert history.loc[1, ["ad", "shop", "bought"]].tolist() == [decision.arm, 2, "yes"]
    assert history["bought"].tolist()[1:] == DATA["bought"].tolist()[:20]
    with pytest.raises(ValueError, match="'ad' in row 0 is 1; it must be one of 'bold'"):
        bandit.learn(DATA.assign(ad=1))

    bandit.save(tmp_path / "shops.bandit")
    assert bb.Bandit.load(tmp_path / "shops.bandit", model).history().equals(history)
    history.to_csv(tmp_path / "log.csv")
    files = [str(tmp_path / name) for name in ("model.py", "log.csv")]
    main(["recommend", *files, "--context", "x=2", "--context", "shop=99", "--json"])
    found = [arm["mean"] for arm in json.loads(capsys.readouterr().out)["arms"]]
    assert found == pytest.approx(bandit.summary({"x": 2, "shop": 99})["mean"].tolist(), abs=0.05)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ ad + hsgp(x, m=5, c=2)", {}, "Use a spline"),
        ("weighted(y, n) ~ ad", {}, "not supported"),
        ("y ~ ad + I(x - np.mean(x))", {}, "depend on each other"),
        ("y ~ ad + os", {"open_dims": ["os"]}, "after a bar"),
        ("y ~ ad + os + (0 + x | os)", {"open_dims": ["os"]}, "also uses it"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(formula, options, message):
    with pytest.raises(ValueError, match=message):
        bb.RewardModel(bmb.Model(formula, DATA), ADS, **options)


def test_trials_may_also_be_a_category():
    model = bb.RewardModel(bmb.Model("p(k, n) ~ ad + C(n)", DATA, family="binomial"), ADS)
    assert model.rows["n"].tolist() == DATA["n"].tolist()
    bandit = bb.Bandit(model, seed=0)
    bandit.learn({"ad": ["bold"], "n": [6], "k": [6], "times": [200]}, count="times")
    assert bandit.summary({"n": 6}).loc["bold", "mean"] > 0.98
    with pytest.raises(ValueError, match="outside the support"):
        bandit.learn({"ad": ["bold"], "n": [6], "k": [7]})


@pytest.mark.parametrize("response", ["binary(bought, 'no')", "I(bought == 'no')"])
def test_a_response_worked_out_from_text(response):
    model = bb.RewardModel(bmb.Model(f"{response} ~ ad", DATA, family="bernoulli"), ADS)
    assert model.rows["bought"].tolist() == DATA["bought"].tolist()
    bandit = bb.Bandit(model, seed=0)
    bandit.learn({"ad": ["bold"] * 2, "bought": ["no", "yes"], "n": [800, 200]}, count="n")
    assert bandit.summary().loc["bold", "mean"] == pytest.approx(0.8, abs=0.01)


def test_float32_columns_give_the_least_squares_fit():
    narrow = DATA.astype({"x": "float32", "share": "float32"})
    vague = {"common": bmb.Prior("Normal", mu=0, sigma=100), "sigma": 0.01}
    spec = bmb.Model("y ~ ad + poly(x, 2) + np.log(share)", narrow, priors=vague)
    bandit = bb.Bandit(model := bb.RewardModel(spec, ADS), seed=0)
    bandit.learn(model.rows)
    dummies = [DATA["ad"] == ad for ad in ADS["ad"]]
    design = np.column_stack([*dummies, DATA["x"] - 2, (DATA["x"] - 2) ** 2, np.log(DATA["share"])])
    right = np.linalg.lstsq(design, DATA["y"])[0][:3]
    assert bandit.summary({"x": 2, "share": 1})["mean"].tolist() == pytest.approx(right, abs=0.005)
