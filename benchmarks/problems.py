"""The other bandit problems. Name some studies to run only those."""

import sys
from itertools import product
from time import process_time

import numpy as np
import pandas as pd
import pymc as pm
from scipy import stats

import bayesbandits as bb
from bayesbandits.problems import firing_worths

# No item beats all the others, and item 0 beats the most.
CYCLE = np.array(
    [
        [0.5, 0.7, 0.7, 0.7, 0.2],
        [0.3, 0.5, 0.8, 0.3, 0.8],
        [0.3, 0.2, 0.5, 0.7, 0.7],
        [0.3, 0.7, 0.3, 0.5, 0.7],
        [0.8, 0.2, 0.3, 0.3, 0.5],
    ]
)
# Three arms that keep their state for long, and three that pay a little more at random.
P01, P11 = [0.04] * 3 + [0.5] * 3, [0.92] * 3 + [0.5] * 3
REACH = {
    **{("Ann", person): 0.7 for person in range(4)},
    **{("Bo", person): 0.6 for person in range(4)},
    **{("Cy", person): 0.6 for person in range(4, 7)},
    **{("Di", person): 0.15 for person in range(2, 7)},
}


def run(environment, policies, model=None, **settings):
    model = environment.arms if model is None else model
    bandits = {name: bb.Bandit(model, policy) for name, policy in policies.items()}
    return bb.simulate(environment, bandits, seed=0, progress=False, **settings)


def samples_and_errors(result):
    samples, wrong = result.pulls.sum("arm").to_pandas().T, result.regret[..., -1].to_pandas().T > 0
    unfinished = (samples == result.regret["round"][-1].item()).sum()
    columns = {"samples": samples.mean(), "se": samples.sem(), "wrong": wrong.sum()}
    return pd.DataFrame(columns | {"unfinished": unfinished, "runs": len(samples)}).round(1)


def stopping():
    model = bb.bernoulli_model(3)
    coins = bb.Environment.from_model(model, {"p": [0.7, 0.45, 0.3]})
    normal = bb.Environment.from_distributions([stats.norm(mean) for mean in (1, 0.3, 0)])
    settings = {"horizon": 5000, "checkpoints": 250, "runs": 1000}
    print("delta = 0.05, with a look every 20 rounds")
    for name, world, stop, policy, arms in [
        ("LUCB", coins, None, bb.LUCB(), None),
        ("Chernoff, top-two", coins, bb.Stop(delta=0.05), bb.TopTwoThompson(), model),
        ("Chernoff, sigma=1", normal, bb.Stop(delta=0.05, sigma=1), bb.LUCB(sigma=1), None),
        ("halving, budget 200", coins, None, bb.SuccessiveHalving(budget=200), None),
    ]:
        result = run(bb.problems.best_arm(world, stop), {name: policy}, arms, **settings)
        print(samples_and_errors(result), flush=True)


def structure():
    x = np.linspace(-1, 1, 9)
    with pm.Model() as parabola:
        dose, weights = pm.Data("dose", [0.0]), pm.Normal("weights", 0, 2, shape=3)
        pm.Normal("y", weights[0] + weights[1] * dose + weights[2] * dose**2, 0.5, observed=[0.0])
    model = bb.RewardModel(parabola, {"dose": x})
    world = bb.Environment.from_model(model, {"weights": [0, 1, -2]})
    bandits = {
        "parabola": bb.Bandit(model, bb.TopTwoThompson()),
        "independent": bb.Bandit(
            bb.gaussian_model(x, prior_sd=2, noise_sd=0.5), bb.TopTwoThompson()
        ),
    }
    marks = np.unique(np.geomspace(10, 5000, 35).astype(int))
    problem = bb.problems.best_arm(world, bb.Stop(p_best=0.95))
    settings = {"horizon": 5000, "checkpoints": marks, "seed": 0, "progress": False}
    print(samples_and_errors(bb.simulate(problem, bandits, runs=60, **settings)), flush=True)
    types = pd.DataFrame([[1, 0.7, 0.6, 0], [0, 1, 0.2, 0.5], [0.2, 0.1, 1, 0.9]])
    world = bb.Environment.from_distributions([stats.norm(mean, 0.5) for mean in types.loc[0]])
    problem, settings = bb.problems.best_arm(world), {"horizon": 5000, "checkpoints": 500}
    for name, policy, runs in [
        ("LUCB", bb.LUCB(), 50),
        ("LUCB-C", bb.Competitive(bb.LUCB()), 1000),
    ]:
        print(samples_and_errors(run(problem, {name: policy}, types, runs=runs, **settings)))


def grid(rows=7, columns=8):
    """Return the edges that lead right or down, and three shortcuts: 100 by default."""
    nodes = np.arange(rows * columns).reshape(rows, columns)
    edges = [*zip(nodes[:, :-1].flat, nodes[:, 1:].flat, strict=True)]
    edges += zip(nodes[:-1].flat, nodes[1:].flat, strict=True)
    edges += [(nodes[i, i], nodes[i + 1, i + 1]) for i in range(3)]
    return [(int(a), int(b)) for a, b in edges], int(nodes[-1, -1])


def delay_model(edges):
    model = bb.gaussian_model(edges, prior_mean=2, prior_sd=1, noise_sd=0.5)
    arms = pd.DataFrame({"arm_index": range(len(edges))}, pd.Index(edges, tupleize_cols=False))
    return bb.RewardModel(model, arms, minimize=True)


def reached(chances):
    """Return the people whom some (seed, person) edges are expected to reach."""
    missed = {}
    for (_, person), chance in chances.items():
        missed[person] = missed.get(person, 1) * (1 - min(max(chance, 0), 1))
    return sum(1 - chance for chance in missed.values())


def greedy_seeds(scores, seeds=2):
    chances, chosen = scores.to_dict(), {}
    for _ in range(seeds):
        left = dict.fromkeys(edge[0] for edge in chances if edge not in chosen)
        options = [chosen | {e: p for e, p in chances.items() if e[0] == seed} for seed in left]
        chosen = max(options, key=reached)
    return list(chosen)


def by_stretch(result):
    """Return the mean regret a round between the checkpoints."""
    regret = result.regret.mean("run").to_pandas()
    steps = np.diff(regret.to_numpy(), prepend=0) / np.diff(regret.columns, prepend=0)
    return pd.DataFrame(steps, regret.index, regret.columns).round(4)


def sets():
    edges, last = grid()
    model, delays = delay_model(edges), np.random.default_rng(0).uniform(1, 3, len(edges))
    route = bb.oracles.shortest_path(0, last)
    world = bb.problems.sets(bb.Environment.from_model(model, {"mu": delays}), route)
    policies = {"Thompson": bb.ThompsonSampling(), "CUCB": bb.UCB(alpha=3)}
    result = run(world, policies, model, horizon=3000, runs=10, checkpoints=[100, 1000, 2000])
    print(f"Regret a round, over {len(edges)} edges\n{by_stretch(result)}")
    best = route(pd.Series(-delays, pd.Index(edges, tupleize_cols=False)))
    most = result.pulls.to_numpy().argsort(-1)[..., -len(best) :]
    found = (np.sort(most) == sorted(map(edges.index, best))).all(-1).sum(1)
    print("runs whose busiest edges are the best path:", dict(zip(policies, found.tolist())))  # noqa: B905
    model = bb.bernoulli_model(list(REACH))
    world = bb.Environment.from_model(model, {"p": list(REACH.values())})
    world = bb.problems.sets(world, greedy_seeds, reached)
    result = run(world, policies, model, horizon=1000, runs=10, checkpoints=[20, 100, 500])
    print(f"Regret a round, in people reached\n{by_stretch(result)}")


def gittins():
    model = bb.bernoulli_model(5)
    world = bb.problems.discounted(bb.Environment.from_model(model, None), 0.9)
    policies = {"Gittins": bb.Gittins(discount=0.9), "Thompson": bb.ThompsonSampling()}
    result = run(world, policies, model, horizon=80, runs=1000)
    gain = (result.regret[1, :, -1] - result.regret[0, :, -1]).to_series()
    print(f"{result}\nGittins earns {gain.mean():.3f} ± {gain.sem():.3f} more")


def against_ucb(horizon):
    """Write the rewards that pay nothing to just the arm that UCB is about to play."""
    bandit, rewards = bb.Bandit([0, 1], bb.UCB(), seed=0), np.ones((horizon, 2))
    # The first two rounds pay each arm unequally, whichever goes first, so that it never ties.
    rewards[:2] = [0.01, 0]
    for t in range(horizon):
        decision = bandit.select()
        if t >= 2:
            rewards[t, decision.arm] = 0
        bandit.update(decision, rewards[t, decision.arm])
    return rewards


def adversarial(horizon=10_000):
    policies = {
        "UCB": bb.UCB(),
        "EXP3": bb.EXP3(horizon=horizon),
        "EXP3-IX": bb.EXP3(horizon=horizon, implicit=True),
    }
    world = bb.problems.adversarial(against_ucb(horizon))
    result = run(world, policies, horizon=horizon, runs=10, checkpoints=4)
    print(result.regret.mean("run").to_pandas().round(1))
    print(f"bound {np.sqrt(2 * horizon * 2 * np.log(2)):.1f}", flush=True)


def overflow():
    # A horizon that is far too short makes the exponents as large as they can be.
    world = bb.problems.adversarial([[1, 0], [0.9, 0.3]])
    for policy in (bb.EXP3(horizon=100), bb.EXP3(horizon=100, implicit=True)):
        with np.errstate(over="raise", invalid="raise", divide="raise"):
            print(run(world, {repr(policy): policy}, horizon=10**6, runs=1), flush=True)


def duels():
    strengths = np.linspace(1, -1, 5)
    ranked = 1 / (1 + np.exp(strengths - strengths[:, None]))
    with pm.Model() as free:
        first, second = (pm.Data(name, np.array([0])) for name in ("first", "second"))
        chance = pm.Beta("chance", 1, 1, shape=(5, 5))
        pm.Bernoulli("won", chance[first, second], observed=[0])
    pairs = list(product(range(5), repeat=2))
    arms = pd.DataFrame(pairs, pd.Index(pairs, tupleize_cols=False), ["first", "second"])
    bandits = {
        "double Thompson": bb.Bandit(pairs, bb.DoubleThompson()),
        "Bradley-Terry": bb.Bandit(bb.preference_model(5), bb.ThompsonDuels()),
        "free pairs": bb.Bandit(bb.RewardModel(free, arms), bb.ThompsonDuels()),
    }
    for name, table in {"Condorcet": ranked, "Copeland": CYCLE}.items():
        world = bb.problems.duelling(table)
        result = bb.simulate(world, bandits, horizon=3000, runs=10, seed=0, progress=False)
        found = (result.pulls.argmax("arm") == 0).sum("run").to_series()
        print(name, result.summary().assign(most_played_is_the_winner=found).round(1), flush=True)


def restless():
    policies = {
        "Whittle": bb.Whittle(p01=P01, p11=P11, discount=0.95),
        "myopic": bb.Whittle(p01=P01, p11=P11, discount=0),
        "learned": bb.Whittle(discount=0.95),
    }
    world = bb.problems.restless(P01, P11)
    result = run(world, policies, horizon=5000, runs=10, checkpoints=[500, 2500])
    print(f"{result}\nRegret a round\n{by_stretch(result)}")


def fading(pulls):
    steps = np.arange(pulls)[:, None]
    return np.array([1, 0.9, 0.8, 0.45]) * np.exp(-steps / np.array([100, 300, 600, np.inf]))


def rotting():
    policies = {"RAW-UCB": bb.RAWUCB(sigma=0.2), "UCB": bb.UCB(alpha=1, sigma=0.2)}
    print(run(bb.problems.rotting(fading(5000), 0.2), policies, horizon=5000, runs=20))
    for pulls in (10**2, 10**4, 10**6):
        bandit = bb.Bandit([0], bb.RAWUCB())
        bandit.learn({"arm": np.zeros(pulls, int), "reward": np.zeros(pulls)})
        start = process_time()
        for _ in range(2000):
            bandit.select()
        cost = (process_time() - start) * 500
        sizes, _ = bandit._loop.updater.agent.policy._recent[0]
        print(f"{pulls} pulls: {len(sizes)} windows, {cost:.0f} µs a choice")


def firing():
    law, budgets = stats.beta(0.2, 2), np.arange(3, 201)
    fires, trials = firing_worths(law, 3, budgets)
    rates, world = fires / trials, bb.problems.firing(law, 3, budgets)
    print(f"The best budget is {budgets[rates.argmax()]}, with {rates.max():.4f} fires a trial")
    print(
        f"The smallest gets {rates[0] / rates.max():.0%}, the largest {rates[-1] / rates.max():.0%}"
    )
    before = 0
    # With one seed, each run is the start of the next.
    for items in (1000, 10_000, 100_000, 200_000):
        pulls = (
            run(world, {"": bb.FiringUCB()}, horizon=items, runs=3).pulls[0].sum("run").to_numpy()
        )
        whole, last = (n @ fires / (n @ trials) / rates.max() for n in (pulls, pulls - before))
        print(f"FiringUCB gets {whole:.1%} over {items} items, and {last:.1%} lately", flush=True)
        before = pulls


if __name__ == "__main__":
    studies = [stopping, structure, sets, gittins, adversarial, overflow]
    studies += [duels, restless, rotting, firing]
    for study in studies:
        if study.__name__ in sys.argv[1:] or not sys.argv[1:]:
            start = process_time()
            print(f"\n== {study.__name__}", flush=True)
            study()
            print(f"({process_time() - start:.0f} s)", flush=True)
