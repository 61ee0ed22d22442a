"""Splitting a weekly budget between channels whose effect outlasts the week.

Search sells at once, and television over two months. A model that credits each week's sales to that
week's spending sees little of what television does, and so underspends on it.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import bayesbandits as bb

CHANNELS = ["television", "search"]
LAGS, HORIZON = 7, 52


def media_mix(lags):
    with pm.Model(coords={"channel": CHANNELS}) as mix:
        spend = pm.Data("spend", np.zeros((1, len(CHANNELS))))
        returns = pm.math.log1p(spend)
        if lags:
            weights = pm.Beta("decay", 2, 2, dims="channel")[:, None] ** np.arange(lags + 1)
            returns = pt.signal.convolve1d(returns.T, weights)[:, : spend.shape[0]].T
        gain = pm.HalfNormal("gain", 2, dims="channel")
        pm.Normal("sales", pm.Normal("base", 5, 2) + returns @ gain, 0.3, observed=[0.0])
    return bb.RewardModel(mix, {"spend": bb.Simplex(len(CHANNELS), total=10)}, lags=lags)


model = media_mix(LAGS)
truth = {"base": 5.0, "gain": [0.6, 1.0], "decay": [0.85, 0.1]}
environment = bb.Environment.from_model(model, truth)

# For comparison: the same model with no carry-over.
independent = media_mix(0)

if __name__ == "__main__":
    bandits = {"carry-over": bb.Bandit(model), "independent": bb.Bandit(independent)}
    print(bb.simulate(environment, bandits, horizon=HORIZON, runs=10, seed=0))
