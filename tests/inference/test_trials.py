"""Emax posteriors on two real dose-finding trials, against NUTS."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import bayesbandits as bb
from tests.support import assert_near, feed, nuts, shared


def irritable_bowel(table):
    with pm.Model() as model:
        dose = pm.Data("dose", table["dose"].to_numpy())
        e0, emax, ed50 = pm.Normal("e0"), pm.Normal("emax"), pm.LogNormal("ed50", 0, 0.75)
        mean = pm.Deterministic("mean", e0 + emax * dose / (ed50 + dose))
        pm.Normal("resp", mean, pm.HalfNormal("sigma"), observed=table["resp"].to_numpy())
    return model


def migraine(table):
    with pm.Model() as model:
        dose, n = (
            pm.Data("dose", table["dose"].to_numpy()),
            pm.Data("ntrt", table["ntrt"].to_numpy()),
        )
        e0, emax, ed50 = (
            pm.Normal("e0", -2, 2),
            pm.Normal("emax", 0, 2),
            pm.LogNormal("ed50", 3, 0.75),
        )
        chance = pm.Deterministic("mean", pm.math.sigmoid(e0 + emax * dose / (ed50 + dose)))
        pm.Binomial("painfree", n, chance, observed=table["painfree"].to_numpy())
    return model


TRIALS = {
    irritable_bowel: ("IBScovars.csv", ["resp", "dose"]),
    migraine: ("migraine.csv", ["painfree", "ntrt", "dose"]),
}


@cache
def reference(trial):
    name, columns = TRIALS[trial]
    table = pd.read_csv(shared(f"dose_response/{name}"))[columns]
    return table, nuts(trial(table), draws=10_000)


@pytest.mark.parametrize("how", ["rows", "batch", "sorted"])
@pytest.mark.parametrize("trial", TRIALS)
@pytest.mark.slow
def test_posterior_matches_nuts(trial, how):
    table, truth = reference(trial)
    model = trial(table[:1])
    bandit = bb.Bandit(bb.RewardModel(model, {"dose": np.unique(table["dose"])}, "mean"), seed=0)
    feed(bandit, table.sample(frac=1, random_state=0), how)
    posterior = bandit.posterior(20_000).posterior  # ed50's long tail makes its sd noisy
    for name in (rv.name for rv in model.free_RVs):
        draws = posterior[name].to_numpy().ravel()
        assert_near(draws, truth[name].mean().item(), truth[name].std().item())
