"""Bernoulli arms from a uniform prior, against the table of Russo and Van Roy (2018)."""

import bayesbandits as bb

PUBLISHED = {"Thompson": 28.1, "Bayes-UCB": 22.8, "V-IDS": 18.1, "UCB1": 130.7}

if __name__ == "__main__":
    model = bb.RewardModel(bb.bernoulli_model(10), {"arm_index": range(10)})
    bandits = {
        "Thompson": bb.Bandit(model),
        "Bayes-UCB": bb.Bandit(model, bb.BayesUCB()),
        "V-IDS": bb.Bandit(model, bb.InformationDirected()),
        "UCB1": bb.Bandit(range(10), bb.UCB()),
    }
    environment = bb.Environment.from_model(model, None)
    table = bb.simulate(environment, bandits, horizon=1000, runs=500, seed=0, n_jobs=-1).summary()
    table["published"] = PUBLISHED
    table["errors away"] = (table["regret"] - table["published"]) / table["se"]
    print(table.round(2))
