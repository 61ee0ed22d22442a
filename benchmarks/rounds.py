"""One round (select and update) through the public API, beside each peer, in one run."""

import os
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from functools import partial
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
from scipy.special import expit

import bayesbandits as bb
from benchmarks import peers
from benchmarks.timing import Run, compare, nutpie_refit, play
from benchmarks.workloads import DOSES, emax, emax_reward_model, true_effect

FEATURES = 20


def world(family: str, seed: int, rounds: int) -> tuple[np.ndarray, list[Any], list[Any]]:
    """Return the contexts, and by round and arm the outcomes and regrets."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rounds, FEATURES))
    if family == "Bernoulli":
        x, means = np.ones((rounds, 1), int), np.tile(rng.random(10), (rounds, 1))
    elif family == "linear":
        means = x @ rng.normal(size=(FEATURES, 10))
    else:
        x /= np.sqrt(FEATURES / 4)
        means = expit(x @ rng.normal(size=(FEATURES, 10)))
    outcomes = rng.normal(means) if family == "linear" else rng.random(means.shape) < means
    return x, outcomes.tolist(), (means.max(1, keepdims=True) - means).tolist()


def ours(family: str, rounds: int, seed: int, delay: int = 0, **settings: Any) -> Run:
    x, outcomes, regrets = world(family, seed, rounds)
    if family == "Bernoulli":
        model, contexts = bb.bernoulli_model(10), [None] * rounds
    else:
        model, contexts = getattr(bb, f"{family}_model")(10, FEATURES), [{"x": row} for row in x]
    model = bb.RewardModel(model, {"arm_index": range(10)})
    # The first round writes the model's kernels, which `cold_starts` times.
    bandit, first = bb.Bandit(model, seed=seed, **settings), bb.Bandit(model, **settings)
    first.update(first.select(contexts[0]), 0)

    def step(t: int) -> float:
        decision = bandit.select(contexts[t])
        bandit.update(decision, outcomes[t][decision.arm])
        return regrets[t][decision.arm]

    waiting: deque[tuple[bb.Decision, float]] = deque()

    def late_step(t: int) -> float:
        decision = bandit.select(contexts[t])
        waiting.append((decision, outcomes[t][decision.arm]))
        if t >= delay:
            bandit.update(*waiting.popleft())
        return regrets[t][decision.arm]

    return play(late_step if delay else step, rounds)


def peer(family: str, rounds: int, build: Callable[[int], peers.Agent], seed: int) -> Run:
    x, outcomes, regrets = world(family, seed, rounds)
    contexts = list(map(peers.as_vowpal_text, x) if build is peers.vowpal_wabbit_on_text else x)
    choose, learn = build(seed)

    def step(t: int) -> float:
        arm = choose(contexts[t])
        learn(contexts[t], arm, outcomes[t][arm])
        return regrets[t][arm]

    return play(step, rounds)


def against_peers(family: str, rounds: int, others: dict[str, Any], runs: int = 9) -> None:
    others["bayesianbandits"] = partial(peers.bayesian, family=family)
    contenders = {name: partial(peer, family, rounds, build) for name, build in others.items()}
    own = partial(ours, family, rounds)
    contenders = {"bayesbandits": own, "with TSUCB": partial(own, policy=bb.TSUCB())} | contenders
    compare(f"{family}, 10 arms, {rounds:,} rounds", contenders, range(runs))


def bernoulli() -> None:
    against_peers("Bernoulli", 3000, {"river": peers.river, "MABWiser": peers.mabwiser})


def linear() -> None:
    mabwiser = partial(peers.mabwiser_linear, features=FEATURES)
    against_peers(
        "linear",
        2000,
        {
            "Vowpal Wabbit": peers.vowpal_wabbit,
            "Vowpal Wabbit, on ready text": peers.vowpal_wabbit_on_text,
            "MABWiser": mabwiser,
        },
    )


def discount() -> None:
    plain = partial(ours, "linear", 2000)
    contenders = {f"Discount({f})": partial(plain, forgetting=bb.Discount(f)) for f in (0.9, 0.999)}
    late = partial(plain, forgetting=bb.Discount(0.999), delay=10)
    contenders = {"plain": plain, **contenders, "Discount(0.999), 10 rounds late": late}
    compare("Discounted linear, 10 arms, 2,000 rounds", contenders, range(9))


def logistic() -> None:
    against_peers("logistic", 2000, {}, runs=20)


def dose_trial(model: bb.RewardModel, seed: int) -> Run:
    noise = np.random.default_rng(seed).normal(0, 0.5, 2000).tolist()
    utility = {dose: true_effect(dose) - 0.004 * dose for dose in DOSES}
    bandit, best = bb.Bandit(model, seed=seed), max(utility.values())

    def step(t: int) -> float:
        decision = bandit.select()
        bandit.update(decision, true_effect(decision.arm) + noise[t])
        return best - utility[decision.arm]

    return play(step, 2000)


def doses() -> None:
    model, rng = emax_reward_model(), np.random.default_rng(0)
    model.compile()
    given = rng.choice(DOSES, 1000)
    refit = nutpie_refit(emax(given, rng.normal(true_effect(given), 0.5)))
    contenders = {"bayesbandits": partial(dose_trial, model), "a nutpie refit at 1,000 rows": refit}
    compare("Emax with unknown noise, 8 doses, 2,000 rounds, compiled", contenders, range(15))


def batch() -> None:
    x, outcomes, regrets = world("linear", 0, 101_000)
    arms = np.arange(1000) % 10
    seen, y, x, regrets = x[:1000], np.array(outcomes)[range(1000), arms], x[1000:], regrets[1000:]

    def timed(call: Callable[[], Any]) -> Run:
        start, chosen, taken = perf_counter(), call(), perf_counter()
        regret = sum(row[getattr(a, "arm", a)] for row, a in zip(regrets, chosen, strict=True))
        return Run(micro := (taken - start) * 1e6, regret, micro, micro)

    def our_batch(seed: int) -> Run:
        bandit = bb.Bandit(bb.linear_model(10, FEATURES), seed=seed)
        bandit.learn({"arm": arms, "x": seen, "reward": y})
        return timed(lambda: bandit.select_many({"x": x}))

    def mabwiser(seed: int) -> Run:
        bandit = peers.mabwiser_linear_bandit(seed, FEATURES)
        bandit.partial_fit(arms, y, seen)
        return timed(lambda: bandit.predict(x))

    def bayesian(seed: int) -> Run:
        agent = peers.bayesianbandits_agent(seed, "linear")
        for arm in peers.ARMS:
            agent.select_for_update(arm).update(seen[arms == arm], y[arms == arm])
        return timed(lambda: agent.pull(x))

    contenders = {"bayesbandits": our_batch, "MABWiser": mabwiser, "bayesianbandits": bayesian}
    compare("One call for 100,000 linear contexts", contenders, range(7))


def cold_starts() -> None:
    for work in ("Bernoulli", "linear", "Emax"):
        with TemporaryDirectory() as cache:
            caches = {"PYTENSOR_FLAGS": f"base_compiledir={cache}", "NUMBA_CACHE_DIR": cache}
            for state in "cold", "warm":
                command = [sys.executable, "-m", "benchmarks.cold_start", work, state]
                subprocess.run(command, env=os.environ | caches, check=True)
    start = perf_counter()
    subprocess.run(
        [sys.executable, "-m", "bayesbandits", "--help"], capture_output=True, check=True
    )
    print(f"bayesbandits --help: {perf_counter() - start:.2f} s")


if __name__ == "__main__":
    for work in bernoulli, linear, discount, logistic, doses, batch, cold_starts:
        if work.__name__ in sys.argv[1:] or not sys.argv[1:]:
            work()
