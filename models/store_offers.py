"""An offer for each store, from a Bambi formula and last month's table.

Twenty stores can each run one of four offers. An offer works about as well in every store, but not
exactly, and the formula learns how much stores differ. Arms, contexts and outcomes are the table's
own columns, and a store that opens tomorrow starts from what the others have shown.

It needs: pip install "bayesbandits[bambi]"
"""

import bambi as bmb
import numpy as np
import pandas as pd

import bayesbandits as bb

OFFERS = ["bundle", "coupon", "gift", "none"]
STORES = [f"store {number:02}" for number in range(1, 21)]
HORIZON = 300


def visits(rng, n):
    return {"store": rng.choice(STORES, n)}


# Bambi takes the levels and its default priors from this table. To learn from its rows as well,
# call bandit.learn(model.rows).
rng = np.random.default_rng(0)
effects = np.array([11.0, 12.0, 10.5, 10.0])
quirks = rng.normal(0, 0.7, (len(STORES), len(OFFERS)))
past = pd.DataFrame([(s, o) for s in STORES for o in OFFERS], columns=["store", "offer"])
past["sales"] = rng.normal((effects + quirks).ravel(), 2)

formula = bmb.Model("sales ~ 0 + offer + (0 + offer | store)", past)
model = bb.RewardModel(formula, {"offer": OFFERS}, open_dims=["store"])

# For comparison: a mean for each offer in each store.
independent = bb.RewardModel(bmb.Model("sales ~ 0 + offer:store", past), {"offer": OFFERS})
environment = bb.Environment.from_model(
    independent, {"offer:store": (effects + quirks).T.ravel(), "sigma": 2}, contexts=visits
)

if __name__ == "__main__":
    bandits = {"formula": bb.Bandit(model), "independent": bb.Bandit(independent)}
    print(bb.simulate(environment, bandits, horizon=HORIZON, runs=20, seed=0))
