"""A Bayesian neural network, for when the shape of the reward is unknown.

A machine has five settings, and five sensors describe each batch of raw material. Nobody knows how
the output depends on them. One hidden layer of 32 units serves all the settings, which makes 357
weights. A Kalman filter learns them one row at a time. That approximates the posterior of the
rewards. The true surface here is a quadratic, and no network.
"""

import numpy as np
import pymc as pm

import bayesbandits as bb

SETTINGS, SENSORS, HIDDEN, NOISE = 5, 5, 32, 0.5
HORIZON = 1500


def batches(rng, n):
    return {"x": rng.normal(size=(n, SENSORS))}


def reward_model(features, width, prior_sd):
    """Each setting's output is linear in some features of the sensors."""
    with pm.Model() as machine:
        setting = pm.Data("setting", np.array([0]))
        x = features(pm.Data("x", np.zeros((1, SENSORS))))
        weights = pm.Normal("weights", 0, prior_sd, shape=(SETTINGS, width))
        level = pm.Normal("level", 0, 1, shape=SETTINGS)
        pm.Normal("output", (weights[setting] * x).sum(-1) + level[setting], NOISE, observed=[0.0])
    return bb.RewardModel(machine, {"setting": range(SETTINGS)})


def hidden_layer(x):
    first = pm.Normal("first", 0, 0.5, shape=(SENSORS, HIDDEN))
    return pm.math.tanh(x @ first + pm.Normal("bias", 0, 1, shape=HIDDEN))


def products(x):
    first, second = np.triu_indices(SENSORS)
    return x[:, first] * x[:, second]


model = reward_model(hidden_layer, HIDDEN, 0.5)
truth = {
    "weights": np.random.default_rng(0).normal(0, 0.25, (SETTINGS, 15)),
    "level": [0] * SETTINGS,
}
environment = bb.Environment.from_model(reward_model(products, 15, 0.25), truth, contexts=batches)

# For comparison: a straight line in the sensors for each setting.
independent = reward_model(lambda x: x, SENSORS, 1)

if __name__ == "__main__":
    bandits = {"network": bb.Bandit(model), "independent": bb.Bandit(independent)}
    print(bb.simulate(environment, bandits, horizon=HORIZON, runs=20, seed=0))
