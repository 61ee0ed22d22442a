"""Random concave rewards within random limits, and the best that SciPy finds in each."""

import numpy as np
import pymc as pm
from scipy.optimize import Bounds, LinearConstraint, minimize

import bayesbandits as bb


class Concave:
    """Saturating gains less a bowl. It has caps, linear limits and, from 3 inputs, an equality."""

    def __init__(self, n: int, seed: int, simplex: bool) -> None:
        rng = np.random.default_rng([n, seed])
        self.n, self.simplex = n, simplex
        # Every limit is set around this point, so that it meets them all.
        self.inside = inside = rng.uniform(1, 10, n)
        self.lower = inside * rng.random(n) * (rng.random(n) < 0.3)
        self.upper = inside * rng.uniform(1.1, 4, n)
        self.gains, self.halves = rng.lognormal(2, 0.7, n), rng.lognormal(0.5, 1, n)
        self.bowl = rng.normal(size=(n, 3)) * 0.2 / n**0.5
        self.loads = rng.random((n, 1 + n // 4))
        self.most = inside @ self.loads * rng.uniform(1.01, 1.2, 1 + n // 4)
        self.balance = rng.uniform(0.5, 2, n) if n > 2 else None

    def reward(self, x, maths=np):
        return maths.log1p(x / self.halves) @ self.gains - ((x @ self.bowl) ** 2).sum(-1)

    def bandit(self) -> bb.Bandit:
        """Only the level is unknown, and it is the same everywhere."""
        names = ["x"] if self.simplex else [f"x{i}" for i in range(self.n)]
        limits = [bb.Constraint("loads", at_most=self.most)]
        with pm.Model() as model:
            if self.simplex:
                x = pm.Data("x", self.inside[None])
                parts = [bb.Simplex(self.n, self.inside.sum(), lower=self.lower, upper=self.upper)]
            else:
                x = pm.math.stack([pm.Data(name, [1.0]) for name in names], axis=1)
                parts = list(map(bb.Interval, self.lower, self.upper))
            pm.Normal("y", pm.Normal("level") + self.reward(x, pm.math), observed=[0.0])
            pm.Deterministic("loads", x @ self.loads)
            if self.balance is not None:
                pm.Deterministic("balance", x @ self.balance)
                target = self.inside @ self.balance
                limits.append(bb.Constraint("balance", at_least=target, at_most=target))
        arms = dict(zip(names, parts, strict=True))
        return bb.Bandit(bb.RewardModel(model, arms), constraints=limits, seed=0)

    def best(self) -> float:
        """The reference has exact slopes, and starts inside the limits."""
        rows = [np.ones(self.n)] * self.simplex + [self.balance] * (self.balance is not None)
        limits = [LinearConstraint(row, row @ self.inside, row @ self.inside) for row in rows]
        return -minimize(
            lambda x: -self.reward(x),
            self.inside,
            jac=lambda x: 2 * self.bowl @ (x @ self.bowl) - self.gains / (self.halves + x),
            method="SLSQP",
            bounds=Bounds(self.lower, self.upper),
            constraints=[LinearConstraint(self.loads.T, ub=self.most), *limits],
            options={"ftol": 1e-10, "maxiter": 1000},
        ).fun

    def allows(self, x: np.ndarray) -> bool:
        checks = [*(x >= self.lower), *(x <= self.upper), *(x @ self.loads <= self.most + 1e-10)]
        if self.simplex:
            checks.append(np.isclose(x.sum(), self.inside.sum(), 1e-12, 0))
        if self.balance is not None:
            checks.append(np.isclose(x @ self.balance, self.inside @ self.balance, 1.001e-7, 0))
        return all(checks)

    def points(self) -> list[np.ndarray]:
        """Return the point that `select` plays, and the one that `verdict` names."""
        bandit = self.bandit()
        inputs = bandit.select().inputs
        names = ["x"] if self.simplex else [f"x{i}" for i in range(self.n)]
        return [np.hstack([inputs[name] for name in names]), np.ravel(bandit.verdict().arm)]
