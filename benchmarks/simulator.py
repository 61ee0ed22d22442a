"""What the simulator adds to a round, and what a UCB-C round on MovieLens costs.

Run as: python -m benchmarks.simulator [FOLDER OR ZIP].
"""

import sys
from time import perf_counter

import numpy as np

import bayesbandits as bb
from benchmarks.timing import Run, compare, play

ROUNDS = 5000

if __name__ == "__main__":
    data = bb.load_movielens(*sys.argv[1:])
    environment, policy = (
        data.environment("18-24 student"),
        bb.Competitive(bb.UCB(alpha=3, sigma=2)),
    )
    ratings = environment._start(np.random.default_rng(0))(ROUNDS).outcomes["reward"].tolist()
    positions = {genre: position for position, genre in enumerate(environment.arms)}

    def live(seed: int) -> Run:
        bandit = bb.Bandit(data.means, policy, seed=seed)

        def step(t: int) -> float:
            decision = bandit.select()
            bandit.update(decision, ratings[t][positions[decision.arm]])
            return np.nan

        return play(step, ROUNDS)

    def bare(seed: int) -> Run:
        bandit = bb.Bandit(data.means, policy, seed=seed)
        agent, situation = (
            bandit._loop.updater.agent,
            bandit._loop.offer.situation(None, None),
        )

        def step(t: int) -> float:
            arm = agent.choose(situation)
            agent.update(environment.arms[arm], ["reward"], {"reward": ratings[t][arm]}, True)
            return np.nan

        return play(step, ROUNDS)

    def simulated(seed: int) -> Run:
        bandits, start = {"UCB-C": bb.Bandit(data.means, policy)}, perf_counter()
        bb.simulate(environment, bandits, horizon=ROUNDS, runs=4, seed=seed, progress=False)
        return Run((perf_counter() - start) / ROUNDS / 4 * 1e6, np.nan, np.nan, np.nan)

    contenders = {"simulated": simulated, "by select and update": live, "with no history": bare}
    compare("A UCB-C round on MovieLens", contenders, range(9))
