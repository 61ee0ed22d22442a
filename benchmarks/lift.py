"""How often the confidence sequence of `lift` holds the truth at every round, and how wide it is.

python -m benchmarks.lift [--runs 150] [--rounds 2000]

Three arms pay their mean plus uniform noise of ±1, whose bounds are given. Thompson sampling plays
them in batches, with a floor. A run counts for an arm if no round's interval misses its lift over
arm 0. The fixed-sample interval is the Normal one, on the same scores. The posterior's is judged
in the first 100 runs.
"""

import argparse
from time import process_time

import numpy as np
import pandas as pd

import bayesbandits as bb
from bayesbandits.analysis.lift import Lift
from bayesbandits.loop.view import Inspection
from bayesbandits.policies.base import drawn_from

FLOOR, BATCH, Z = 0.1, 100, 1.96
# By context and arm. The last is played by a model that is linear in the context.
WORLDS = {
    "(1, 1, 1)": [[1, 1, 1]],
    "(0.9, 1, 1.1)": [[0.9, 1, 1.1]],
    "(0.5, 1, 1.5)": [[0.5, 1, 1.5]],
    "a wrong contextual model": [[1, 0.4, 1.8], [1, 2.5, 0], [1, 0.4, 0.9]],
}


class BatchThompson(bb.ThompsonSampling):
    """Works out each context's chances once a batch, which makes many runs affordable."""

    def new_batch(self):
        self.chances = {}

    def _choose_with_chances(self, situation, rng):
        key = situation.context["x"].tobytes() if situation.context else None
        if key not in self.chances:
            self.chances[key] = super()._choose_with_chances(situation, rng)[1]
        return drawn_from(self.chances[key], rng)


def play(model, means, rounds, seed):
    bandit = bb.Bandit(model, BatchThompson(), propensities=True, floor=FLOOR, seed=seed)
    rng = np.random.default_rng([1, seed])
    for _ in range(rounds // BATCH):
        bandit._loop.updater.agent.policy.new_batch()
        x = rng.integers(len(means), size=BATCH)
        asked = {"x": np.column_stack([np.ones(BATCH), x])} if len(means) > 1 else BATCH
        decisions = bandit.select_many(asked)
        rewards = means[x, [d.arm for d in decisions]] + rng.uniform(-1, 1, BATCH)
        for decision, reward in zip(decisions, rewards.tolist(), strict=True):
            bandit.update(decision, reward)
    return bandit


def judge(bandit, means, with_posterior):
    truth = means.mean(0) - means[:, 0].mean()
    with Inspection(bandit._loop) as view:
        lift = Lift(view, 0, None, 0.95, (means.min() - 1, means.max() + 1))
        bands, trial = lift.bands(np.arange(1, view.rounds + 1)), lift.trial()
        posterior = lift.posterior() if with_posterior else None
    for arm in (1, 2):
        if arm not in bands:
            yield {"arm": arm, "holds": 0.0}
            continue
        band, scores = bands[arm], sum(trial.scores(arm, 0)[1:])
        n = np.arange(1, len(scores) + 1)
        mean = scores.cumsum() / n
        half = Z * np.sqrt(((scores**2).cumsum() / n - mean**2).clip(0) / n)
        looks = slice(len(scores) % BATCH + BATCH - 1, None, BATCH)
        found = {
            "arm": arm,
            "holds": ((band.lower <= truth[arm]) & (truth[arm] <= band.upper)).all(),
            "width": band.upper[-1] - band.lower[-1],
            "fixed width": 2 * half[-1],
            "fixed holds last": abs(mean - truth[arm])[-1] <= half[-1],
            "fixed holds by batch": (abs(mean - truth[arm]) <= half)[looks].all(),
        }
        if with_posterior:
            lower, upper = posterior.loc[arm, ["lower", "upper"]]
            found["posterior holds last"] = lower <= truth[arm] <= upper
        yield {name: float(value) for name, value in found.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=150)
    parser.add_argument("--rounds", type=int, default=2000)
    arguments = parser.parse_args()
    for name, table in WORLDS.items():
        means, start = np.array(table, float), process_time()
        built = bb.linear_model(3, 2) if len(means) > 1 else bb.gaussian_model(3)
        model = bb.RewardModel(built, {"arm_index": [0, 1, 2]})
        results = pd.DataFrame(
            row
            for seed in range(arguments.runs)
            for row in judge(play(model, means, arguments.rounds, seed), means, seed < 100)
        )
        both = results["holds"].to_numpy().reshape(-1, 2).all(1).mean()
        print(f"{name}: both arms hold in {both:.1%} ({process_time() - start:.0f} s)")
        print(results.groupby("arm").mean().round(3).to_string(), flush=True)


if __name__ == "__main__":
    main()
