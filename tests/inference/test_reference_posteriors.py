"""posteriordb's reference posteriors, with `inference="auto"`."""

import json

import numpy as np
import pymc as pm
import pytest
from pymc.distributions import transforms

import bayesbandits as bb
from tests.support import assert_near, feed, index, shared


def kidiq(data):
    # Flat in the reference.
    beta = pm.Normal("beta", 0, [1000, 100])
    mean = beta[0] + beta[1] * pm.Data("iq", [0.0])
    pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=[0.0])
    return {"iq": [80, 120]}, {"iq": data["mom_iq"], "y": data["kid_score"]}


def sblrc(data):
    mean = pm.Data("x", np.zeros((1, 5))) @ pm.Normal("beta", 0, 10, shape=5)
    pm.Normal("y", mean, pm.HalfNormal("sigma", 10), observed=[0.0])
    return {"x": np.eye(5)}, {"x": data["X"], "y": data["y"]}


def _schools(data, effects):
    theta, school = effects(pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)), index("school")
    pm.Normal("y", theta[school], pm.Data("sd", np.array(data["sigma"]))[school], observed=[0.0])
    return {"school": range(8)}, {"school": range(8), "y": data["y"]}


def schools(data):
    return _schools(
        data, lambda mu, tau: pm.Deterministic("theta", mu + tau * pm.Normal("z", shape=8))
    )


def centred_schools(data):
    return _schools(data, lambda mu, tau: pm.Normal("theta", mu, tau, shape=8))


def mixture(data):
    mu = pm.Normal("mu", 0, 2, shape=2, transform=transforms.ordered)
    theta, sigma = pm.Beta("theta", 5, 5), pm.HalfNormal("sigma", 2, shape=2)
    centres = mu + pm.Data("shift", [0.0])[:, None]
    pm.NormalMixture("y", pm.math.stack([theta, 1 - theta]), centres, sigma, observed=[0.0])
    return {"shift": [0, 1]}, {"shift": np.zeros(data["N"]), "y": data["y"]}


FILES = {
    kidiq: "kidiq-kidscore_momiq",
    sblrc: "sblrc-blr",
    schools: "eight_schools-eight_schools_noncentered",
    centred_schools: "eight_schools-eight_schools_noncentered",
    mixture: "low_dim_gauss_mix-low_dim_gauss_mix",
}


def check(build, how, inference="auto"):
    source = json.loads(shared(f"posteriordb/{FILES[build]}.json").read_text("utf-8"))
    with pm.Model() as model:
        arms, table = build(source["data"])
    bandit = bb.Bandit(bb.RewardModel(model, arms), inference=inference, seed=0)
    posterior = feed(bandit, table, how).posterior().posterior
    columns = []
    for key in source["reference"]:
        name, _, position = key.rstrip("]").partition("[")
        columns.append(posterior[name].to_numpy().reshape(4000, -1)[:, int(position or 1) - 1])
    assert_near(np.column_stack(columns), *np.array(list(source["reference"].values())).T)


@pytest.mark.parametrize("how", ["batch", "rows"])
@pytest.mark.parametrize("build", FILES)
@pytest.mark.slow
def test_auto(build, how):
    check(build, how)


@pytest.mark.sweep("sblrc-advi")
@pytest.mark.parametrize(
    ("build", "engine"),
    [(kidiq, "laplace"), (kidiq, "advi"), (sblrc, "advi"), (mixture, "laplace"), (kidiq, "nuts")],
)
def test_refitting_engines(build, engine):
    check(build, "batch", engine)
