"""Models that start from a table of past rows, which are made up."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
from scipy.special import expit

import bayesbandits as bb


@dataclass
class Table:
    """`build` takes columns by name, and returns the model on those rows. The outcome is `y`."""

    build: Callable[..., pm.Model]
    rows: Callable[[int], dict[str, Any]]
    size: int
    arms: Any
    context: dict[str, Any] | None = None
    reward: str | None = None

    def reward_model(self) -> bb.RewardModel:
        return bb.RewardModel(self.build(**self.rows(1)), self.arms, self.reward)


def media_mix(rng: np.random.Generator) -> Table:
    """Two years of weekly sales, on five channels that saturate: 12 parameters."""

    def build(spend: Any, y: Any) -> pm.Model:
        with pm.Model() as model:
            spend = pm.Data("spend", spend)
            most, half = pm.HalfNormal("most", 50, shape=5), pm.LogNormal("half", 3, 0.7, shape=5)
            mean = pm.Normal("base", 100, 30) + (most * spend / (half + spend)).sum(1)
            pm.Normal("y", mean, pm.HalfNormal("sd", 10), observed=y)
        return model

    def rows(n: int) -> dict[str, Any]:
        spend = 100 * rng.dirichlet([2] * 5, n)
        mean = 100 + spend / (spend + np.array([30, 15, 25, 8, 12])) @ [60, 45, 30, 20, 10]
        return {"spend": spend, "y": rng.normal(mean, 4)}

    return Table(build, rows, 104, {"spend": bb.Simplex(5, total=100)})


def prompts(rng: np.random.Generator) -> Table:
    """Six prompts by three language models, on twelve tasks, with four learned spreads."""
    shapes = {"by_prompt": 6, "by_llm": 3, "by_task": 12, "by_pair": (6, 12)}
    sds = 0.4, 0.6, 0.7, 0.3
    truth = [rng.normal(0, sd, shape) for sd, shape in zip(sds, shapes.values(), strict=True)]

    def total(effects: list[Any], prompt: Any, llm: Any, task: Any) -> Any:
        return effects[0][prompt] + effects[1][llm] + effects[2][task] + effects[3][prompt, task]

    def build(y: Any, **codes: Any) -> pm.Model:
        with pm.Model() as model:
            effects = [
                pm.HalfNormal(f"{name}_sd", 0.5) * pm.Normal(name, shape=shape)
                for name, shape in shapes.items()
            ]
            logit = total(effects, **{name: pm.Data(name, own) for name, own in codes.items()})
            pm.Bernoulli("y", logit_p=pm.Normal("base", 0, 1.5) + logit, observed=y)
        return model

    def rows(n: int) -> dict[str, Any]:
        codes = dict(
            zip(["prompt", "llm", "task"], rng.integers([6, 3, 12], size=(n, 3)).T, strict=True)
        )
        return codes | {"y": rng.binomial(1, expit(0.3 + total(truth, **codes)))}

    arms = pd.DataFrame(np.ndindex(6, 3), columns=["prompt", "llm"])
    return Table(build, rows, 3000, arms, {"task": 0})


def quiz(rng: np.random.Generator) -> Table:
    """Item response for 20 items and 100 students, with learned spreads: 142 parameters."""
    truth = rng.normal(size=100), rng.normal(size=20), rng.lognormal(0, 0.3, 20)

    def logit(ability: Any, difficulty: Any, slope: Any, item: Any, student: Any) -> Any:
        return slope[item] * (ability[student] - difficulty[item])

    def build(item: Any, student: Any, y: Any) -> pm.Model:
        with pm.Model() as model:
            item, student = pm.Data("item", item), pm.Data("student", student)
            ability = pm.Normal("ability", shape=100)
            difficulty = pm.Normal("difficulty", 0, pm.HalfNormal("difficulty_sd"), shape=20)
            slope = pm.LogNormal("slope", 0, pm.HalfNormal("slope_sd", 0.5), shape=20)
            chance = pm.math.sigmoid(logit(ability, difficulty, slope, item, student))
            pm.Bernoulli("y", chance, observed=y)
            pm.Deterministic("information", slope[item] ** 2 * chance * (1 - chance))
        return model

    def rows(n: int) -> dict[str, Any]:
        item, student = rng.integers([20, 100], size=(n, 2)).T
        y = rng.binomial(1, expit(logit(*truth, item, student)))
        return {"item": item, "student": student, "y": y}

    return Table(build, rows, 1000, {"item": range(20)}, {"student": 0}, "information")


TABLES = {make.__name__: make for make in (media_mix, prompts, quiz)}
