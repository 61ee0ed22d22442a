"""Sets of arms, and the oracles that choose them."""

from collections import Counter
from itertools import combinations, pairwise, permutations, product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import bayesbandits as bb
from bayesbandits.oracles import assignment, shortest_path, top_k
from benchmarks.problems import REACH, by_stretch, delay_model, greedy_seeds, grid, reached, run

SEEDS = st.integers(0, 10**6)


@given(SEEDS, st.booleans())
def test_shortest_path_matches_a_search_over_all_paths(seed, directed):
    rng = np.random.default_rng(seed)
    costs = {e: float(rng.integers(4)) for e in permutations("abcde", 2) if rng.random() < 0.5}
    costs["a", "e"] = 7.0

    def step(edge):
        return min(costs.get(way, np.inf) for way in ([edge] if directed else [edge, edge[::-1]]))

    routes = [("a", *via, "e") for n in range(4) for via in permutations("bcd", n)]
    path, at = shortest_path("a", "e", directed=directed)(-pd.Series(costs)), "a"
    assert sum(map(costs.get, path)) == min(sum(map(step, pairwise(r))) for r in routes)
    for edge in path:
        assert at in (edge[:1] if directed else edge)
        at = edge[edge[0] == at]
    assert at == "e"


@given(SEEDS)
def test_assignment_matches_a_search_over_all_matchings(seed):
    rng = np.random.default_rng(seed)
    pairs = [(w, t) for w, t in product(range(3), range(4)) if w == t or rng.random() < 0.7]
    scores = dict(zip(pairs, rng.normal(size=len(pairs)), strict=True))
    options = [list(enumerate(tasks)) for tasks in permutations(range(4), 3)]
    best = max(options, key=lambda option: sum(scores.get(pair, -np.inf) for pair in option))
    assert sorted(assignment()(pd.Series(scores))) == best


@pytest.mark.parametrize(
    "policy", [bb.ThompsonSampling(), bb.UCB(), bb.GaussianThompson(), bb.GPUCB()]
)
def test_a_set_of_one_is_the_plain_policy(policy):
    runs = []
    for select in (lambda b: b.select(), lambda b: b.select_set(top_k(1))[0]):
        bandit, rng = bb.Bandit(bb.gaussian_model(4), policy, seed=1), np.random.default_rng(0)
        bandit.learn({"arm": range(4), "reward": rng.normal(size=4)})
        for _ in range(100):
            bandit.update(decision := select(bandit), rng.normal(decision.arm / 9))
        runs.append(bandit.history()["arm"].tolist())
    assert runs[0] == runs[1]
    assert len(set(runs[0][4:])) > 1


def test_one_draw_scores_the_whole_set():
    """With a shared slope, the top two are both low or both high."""
    bandit = bb.Bandit(bb.linear_model(1, 1), seed=0)
    offer = pd.DataFrame({"arm_index": 0, "x": [[-2.0], [-1.0], [1.0], [2.0]]}, list("abcd"))
    slates = {
        "".join(d.arm for d in bandit.select_set(top_k(2), available=offer)) for _ in range(30)
    }
    assert slates == {"ab", "dc"}


def test_cucb_gives_the_papers_bounds_to_the_oracle_and_tries_new_arms_first():
    bandit, offered = bb.Bandit(list("ABC"), bb.UCB(alpha=3), seed=0), []
    bandit.learn({"arm": ["A", "B"], "reward": [0.5, 0.2], "n": [10, 90]}, count="n")
    assert bandit.select_set(lambda scores: offered.append(scores) or []) == []
    expected = np.array([0.5, 0.2]) + np.sqrt(3 * np.log(100) / (2 * np.array([10, 90])))
    assert offered[0][["A", "B"]].to_numpy() == pytest.approx(expected)
    assert offered[0]["A"] < offered[0]["C"] < np.inf
    slates = [[d.arm for d in bandit.select_set(top_k(2))] for _ in range(100)]
    assert slates[0] == ["C", "A"]
    assert sum("C" in slate for slate in slates) < 75  # its outcomes never come


def test_ties_break_at_random():
    firsts = Counter(
        bb.Bandit(range(3), bb.UCB(), seed=s).select_set(top_k(1))[0].arm for s in range(90)
    )
    assert min(firsts[arm] for arm in range(3)) > 15


@pytest.mark.slow
def test_routing_on_a_grid_of_100_edges_converges_on_the_best_path():
    edges, last = grid()
    model, delays = delay_model(edges), np.random.default_rng(0).uniform(1, 3, len(edges))
    route = shortest_path(0, last)
    world = bb.problems.sets(bb.Environment.from_model(model, {"mu": delays}), route)
    result = run(
        world, {"": bb.ThompsonSampling()}, model, horizon=1000, runs=1, checkpoints=[20, 700]
    )
    cheapest = {0: (0.0, [])}
    for position in sorted(range(len(edges)), key=edges.__getitem__):
        cost, path = cheapest[edges[position][0]]
        option, end = (cost + delays[position], [*path, position]), edges[position][1]
        cheapest[end] = min(option, cheapest.get(end, option))
    best = cheapest[last][1]
    assert len(edges) == 100
    assert set(result.pulls[0, 0].to_numpy().argsort()[-len(best) :]) == set(best)
    early, _, late = by_stretch(result).iloc[0]
    assert 0 <= late < early / 50


def test_greedy_seeding_learns_to_avoid_overlap():
    def edges(seeds):
        return {edge: chance for edge, chance in REACH.items() if edge[0] in seeds}

    best = max(combinations(["Ann", "Bo", "Cy", "Di"], 2), key=lambda seeds: reached(edges(seeds)))
    assert best == ("Ann", "Cy")  # though Bo alone reaches more than Cy
    model = bb.bernoulli_model(list(REACH))
    world = bb.Environment.from_model(model, {"p": list(REACH.values())})
    world = bb.problems.sets(world, greedy_seeds, reached)
    result = run(world, {"": bb.ThompsonSampling()}, model, horizon=300, runs=2, delay=5)
    pulls = dict(zip(REACH, result.pulls[0].mean("run").to_numpy(), strict=True))
    assert min(pulls[edge] for edge in edges(best)) > 200
    assert (result.regret.diff("round") >= -1e-9).all()


def test_set_regret_is_the_shortfall_of_the_sum():
    world = bb.Environment.from_distributions([stats.norm(mean) for mean in (0, 1, 3, 7)])
    bandits = {"": bb.Bandit([3, 1, 0, 2], bb.UCB())}
    result = bb.simulate(bb.problems.sets(world, top_k(2)), bandits, horizon=30, runs=1, batch=4)
    assert result.pulls.sum() == 60
    assert result.regret[0, 0, -1] == pytest.approx(
        300 - result.pulls[0, 0].to_numpy() @ [0, 1, 3, 7]
    )


@pytest.mark.parametrize(
    ("oracle", "message"),
    [
        (3, "must be a function"),
        (lambda s: [(0, 1), (0, 1)], "twice"),
        (lambda s: [(5, 5)], "unknown arm"),
        (lambda s: s.to_numpy() > 0, "boolean mask"),
        (lambda s: s.nlargest(1), "list of labels, not Series"),
        (shortest_path(2, 0), "no path leads"),
        (shortest_path(0, 9), "node 9"),
    ],
)
def test_a_bad_oracle_changes_nothing(oracle, message):
    bandit = bb.Bandit([(0, 1), (1, 2)], bb.UCB())
    with pytest.raises(ValueError, match=message):
        bandit.select_set(oracle)
    assert bandit.history().empty


def test_refusals():
    with pytest.raises(ValueError, match="minimize=True"):
        bb.Bandit(bb.gaussian_model([(0, 1)])).select_set(shortest_path(0, 1))
    bandit = bb.Bandit([(0, 1)], bb.UCB())
    bandit.learn({"arm": [(0, 1)] * 20, "reward": [3.0] * 20})
    with pytest.raises(ValueError, match="negated"):
        bandit.select_set(shortest_path(0, 1))
    with pytest.raises(ValueError, match="no full assignment"):
        assignment()(pd.Series({(0, 0): 1, (1, 0): 1, (2, 1): 1, (2, 2): 1}))
    with pytest.raises(ValueError, match="worker, task"):
        bb.Bandit(["ab"], bb.UCB()).select_set(assignment())
    with pytest.raises(ValueError, match="EXP3 cannot choose a set"):
        bb.Bandit([0, 1], bb.EXP3()).select_set(top_k(1))
    with pytest.raises(ValueError, match="floor"):
        bb.Bandit([0, 1], bb.UCB(), floor=0.1).select_set(top_k(1))
