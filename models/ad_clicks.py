"""Ads for each audience, pooled within campaigns.

Twenty ads belong to five campaigns, and three numbers describe the audience of a page. Ads from one
campaign appeal to much the same people, so each ad borrows its weights from its siblings, and the
data decide how alike siblings are. A round buys 100 impressions of one ad on one page.
"""

import numpy as np
import pymc as pm

import bayesbandits as bb

CAMPAIGNS = ["brand", "discount", "humour", "seasonal", "testimonial"]
ADS = [f"{campaign} {number}" for campaign in CAMPAIGNS for number in range(1, 5)]
CAMPAIGN_OF_AD = np.repeat(range(len(CAMPAIGNS)), 4)
COORDS = {"campaign": CAMPAIGNS, "ad": ADS, "trait": ["constant", "age", "income"]}
IMPRESSIONS = 100
HORIZON = 200


def pages(rng, n):
    return {"audience": np.column_stack([np.ones(n), rng.normal(size=(n, 2))])}


def observe(weights):
    shown, audience = pm.Data("shown", np.array([0])), pm.Data("audience", np.zeros((1, 3)))
    log_odds = (weights[shown] * audience).sum(-1) - 4
    pm.Binomial("clicks", IMPRESSIONS, logit_p=log_odds, observed=[0])


with pm.Model(coords=COORDS) as pooled:
    appeal = pm.Normal("appeal", 0, 0.5, dims=("campaign", "trait"))
    spread = pm.HalfNormal("spread", 0.3)
    observe(pm.Normal("weights", appeal[CAMPAIGN_OF_AD], spread, dims=("ad", "trait")))

model = bb.RewardModel(pooled, {"shown": ADS})
rng = np.random.default_rng(0)
appeals = rng.normal(0, 0.5, (len(CAMPAIGNS), 3))
truth = {"appeal": appeals, "spread": 0.1, "weights": rng.normal(appeals[CAMPAIGN_OF_AD], 0.1)}
environment = bb.Environment.from_model(model, truth, contexts=pages)

# For comparison: weights for each ad, with about the same prior sd.
with pm.Model(coords=COORDS) as separate:
    observe(pm.Normal("weights", 0, 0.6, dims=("ad", "trait")))

independent = bb.RewardModel(separate, {"shown": ADS})

if __name__ == "__main__":
    bandits = {"pooled": bb.Bandit(model), "independent": bb.Bandit(independent)}
    print(bb.simulate(environment, bandits, horizon=HORIZON, runs=20, seed=0))
