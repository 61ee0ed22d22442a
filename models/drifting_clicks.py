"""An ad for each hour's visitors, while click rates drift from day to day.

Each ad's log odds take a daily step of their own, and all the ads take a shared one, as when the
season changes. The model learns how large both steps are, so there is no discount to choose. Only
the first two days are declared, and the walks go on from there.
"""

import numpy as np
import pymc as pm

import bayesbandits as bb

ADS = ["plain", "bold", "video"]
DAYS, ROUNDS_A_DAY, VISITORS = 40, 4, 200  # a round shows one ad to that many visitors
HORIZON = DAYS * ROUNDS_A_DAY

with pm.Model(coords={"day": range(2), "ad": ADS}) as drifting:
    shown, today = pm.Data("shown", [0]), pm.Data("today", [0])
    own = pm.HalfNormal("own_step", 0.1) * pm.Normal("own", dims=("day", "ad"))
    shared = pm.HalfNormal("shared_step", 0.1) * pm.Normal("shared", dims="day")
    log_odds = pm.Normal("start", -2, 0.5, dims="ad") + (own + shared[:, None]).cumsum(0)
    rate = pm.Deterministic("rate", pm.math.sigmoid(log_odds[today, shown]))
    pm.Binomial("clicks", VISITORS, rate, observed=[0])

model = bb.RewardModel(drifting, {"shown": ADS}, "rate", open_dims=["day"])

# For comparison: a fixed rate for each ad.
with pm.Model(coords={"ad": ADS}) as fixed:
    rate = pm.Deterministic("rate", pm.Beta("p", 1, 1, dims="ad")[pm.Data("shown", [0])])
    pm.Binomial("clicks", VISITORS, rate, observed=[0])

independent = bb.RewardModel(fixed, {"shown": ADS}, "rate")

# The bold ad starts best and wears out, while the video catches on.
rng = np.random.default_rng(0)
truth = {
    "start": [-2.2, -1.7, -2.6],
    "own_step": 0.06,
    "own": rng.normal([0, -0.4, 0.5], 0.9, (DAYS, len(ADS))),
    "shared_step": 0.05,
    "shared": rng.normal(size=DAYS),
}
calendar = {"today": np.arange(HORIZON) // ROUNDS_A_DAY}
environment = bb.Environment.from_model(model, truth, calendar)

if __name__ == "__main__":
    bandits = {"drifting": bb.Bandit(model), "independent": bb.Bandit(independent)}
    print(bb.simulate(environment, bandits, horizon=HORIZON, runs=4, seed=0))
