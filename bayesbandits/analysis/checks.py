"""The checks behind `Bandit.diagnose`. Each returns a status and a message for the user."""

from copy import copy
from itertools import compress

import numpy as np
from scipy.special import ndtri

from bayesbandits.analysis.diagnosis import Diagnosis
from bayesbandits.analysis.extremes import Finding
from bayesbandits.analysis.observations import observations
from bayesbandits.analysis.predictive import PredictiveChecks
from bayesbandits.data.coords import coords_along, element_names
from bayesbandits.data.rows import NO_ARM
from bayesbandits.data.types import Array, Label, Theta
from bayesbandits.errors import ModelError, collect_doubts, listing
from bayesbandits.inference.base import EXACT, ModelEngine
from bayesbandits.inference.choice import choose_engine
from bayesbandits.inference.draws import CHAINS
from bayesbandits.inference.settings import NUTS
from bayesbandits.loop.view import View
from bayesbandits.model.program import Program
from bayesbandits.threads import globals_lock

type Result = tuple[str, str]

# Three checks can raise a false alarm, so together they do so at most 3% of the time.
_LEVEL = 0.01
_DRAWS, _FEWEST_DRAWS, _MOST_ROWS, _FEW_OUTCOMES = 2000, 500, 100_000, 5


def diagnose(view: View, nuts: bool) -> Diagnosis:
    program, engine, rng = view.program("diagnose()"), view.engine, view.rng()
    assert isinstance(engine, ModelEngine)
    reason = engine.draws(1, rng).lacks_theta
    if reason:
        names = ["fit", "drift", "prior", *["nuts"] * nuts]
        skipped = dict.fromkeys(names, ("skipped", "It needs the posterior of the weights."))
        return Diagnosis({"engine": ("skipped", f"It is unchecked, as {reason}."), **skipped})
    if view.rules.delay:  # the outcomes seen are the successes alone
        names = ["fit", "drift", "prior", *["nuts"] * nuts]
        skipped = dict.fromkeys(names, ("skipped", "It does not allow for a Delay."))
        theta, trouble = _sample(engine, _FEWEST_DRAWS // CHAINS, rng)
        return Diagnosis({"engine": _engine(engine, program, theta, trouble), **skipped})
    length = min(_DRAWS, max(_FEWEST_DRAWS, 2**24 // program.theta_size)) // CHAINS
    theta, trouble = _sample(engine, length, rng)
    results = {"engine": _engine(engine, program, theta, trouble)}
    results |= _predictive(view, program, theta, rng)
    results["prior"] = _prior(program, theta, engine.prior_theta(2 * len(theta[0]), rng))
    if nuts:
        results["nuts"] = _against_nuts(view, program, theta, rng)
    if results["fit"][0] == "ok" and view.model.arms.region:
        results["fit"] = "ok", f"{results['fit'][1]} It is tested only near the points played."
        return Diagnosis(results)
    if results["fit"][0] != "ok":
        return Diagnosis(results)
    rare = _rare_arms(view)
    if not rare:
        return Diagnosis(results)
    untested = f"It is untested at {listing(rare, 6)}, with under {_FEW_OUTCOMES} outcomes."
    results["fit"] = "ok", f"{results['fit'][1]} {untested} A floor= would test every arm."
    return Diagnosis(results, f"{len(rare)} of {len(view.arms)} arms are untested")


def _rare_arms(view: View) -> list[Label]:
    """Return the labels of the arms that have too few outcomes to test the model's fit.

    A model that is wrong about an arm may never play it, so the error would go unnoticed.
    """
    rows, weights = view.remembered()
    program, trials = view.program("diagnose()"), np.zeros(len(rows))
    for batch in rows.batches(program.schema):
        kept = rows.has(batch.outcome) & (rows.count > 0)
        trials[kept] = np.maximum(trials[kept], program.trials(batch))
    seen = rows.count * weights * trials
    totals = np.bincount(rows.positions(view.arms.positions) - NO_ARM, seen, len(view.arms) + 1)
    return list(compress(view.arms.labels, totals[1:] < _FEW_OUTCOMES))


def _sample(engine: ModelEngine, length: int, rng: np.random.Generator) -> tuple[Theta, list[str]]:
    return collect_doubts(lambda: engine.chains(length, rng).theta)


def _flat(program: Program, theta: Theta) -> tuple[Array, list[str]]:
    """Return the draws of θ with shape (scalar elements, draws), and each element's name."""
    graph, names = program.graph, []
    for p in graph.parameters:
        coords = coords_along(graph.dims.get(p.name, ()), graph.coords, p.shape)
        names += element_names(p.name, p.shape, coords)
    return np.hstack([values.reshape(len(values), -1) for values in theta], dtype=float).T, names


def _engine(engine: ModelEngine, program: Program, theta: Theta, trouble: list[str]) -> Result:
    if trouble:
        return "warning", " ".join(dict.fromkeys(trouble))
    if engine.assurance.startswith(EXACT):
        return "ok", f"{engine.name} {engine.assurance}."
    if not engine.assurance:
        return "skipped", f"Nothing has checked {engine.name} against the model. Try nuts=True."
    draws, _ = _flat(program, theta)
    chains = draws[np.ptp(draws, axis=1) > 0].reshape(-1, CHAINS, draws.shape[1] // CHAINS)
    with globals_lock:
        from arviz_stats.base import array_stats  # takes a second to import

        r_hat = np.nanmax(array_stats.rhat(chains), initial=1)
        ess = np.nanmin(array_stats.ess(chains), initial=draws.shape[1])
    figures = f"R-hat is at most {r_hat:.2f}, and {ess:.0f} of {draws.shape[1]} draws are effective"
    if r_hat > 1.1 or ess < 30:
        return "warning", f"{engine.name} has mixed poorly: {figures}."
    return "ok", f"{engine.name} {engine.assurance}, and has mixed: {figures}."


def _predictive(
    view: View, program: Program, theta: Theta, rng: np.random.Generator
) -> dict[str, Result]:
    rows, weights = view.remembered()
    checks = PredictiveChecks(program, theta, rows, rng)
    try:
        for seen in observations(rows, weights, program.schema, _MOST_ROWS).values():
            checks.add(seen)
    except NotImplementedError:
        reason = "The likelihood has only a logp, so outcomes cannot be simulated."
        return dict.fromkeys(["fit", "drift"], ("skipped", reason))
    fit = _worded(
        checks.misfit.finding(_LEVEL),
        "The model predicts the outcomes seen",
        "Try a more flexible model, and compare() the two.",
    )
    drift = _worded(
        checks.drift.finding(_LEVEL),
        "Early and late outcomes agree",
        "Add time to the context, or use forgetting=.",
    )
    return {"fit": fit, "drift": drift}


def _worded(finding: Finding | None, good: str, advice: str) -> Result:
    if finding is None:
        return "skipped", "There are too few outcomes."
    if not finding.descriptions:
        return "ok", f"{good} (p = {finding.chance:.2g})."
    worst = finding.descriptions
    more = f"; and {len(worst) - 4} more" if len(worst) > 4 else ""
    return "warning", f"{'; '.join(worst[:4])}{more} (p ≤ {finding.chance:.2g}). {advice}"


def _prior(program: Program, theta: Theta, prior_theta: Theta) -> Result:
    """Check for a conflict between the prior and the data.

    Each continuous parameter is transformed so that its prior is Normal(0, 1). If the prior is
    right, the posterior mean then has an sd of about sqrt(1 - posterior variance). The check warns
    of any posterior mean that is too many such sds from 0.
    """
    draws, names = _flat(program, theta)
    prior, _ = _flat(program, prior_theta)
    prior.sort()
    smooth = [i for i, row in enumerate(prior) if len(np.unique(row)) > len(row) / 4]
    if not smooth:
        return "skipped", "There is no continuous parameter."
    levels, z = ndtri((np.arange(prior.shape[1]) + 0.5) / prior.shape[1]), np.zeros(len(prior))
    for i in smooth:
        # Beyond the range of the prior draws, extrapolate slowly, as the tail may be heavy.
        row, tenth = prior[i], prior.shape[1] // 10
        above = (draws[i] - row[-1]) / (row[-1] - row[-tenth] + 1e-300)
        below = (row[0] - draws[i]) / (row[tenth] - row[0] + 1e-300)
        scores = np.interp(draws[i], row, levels) + above.clip(0, 9) - below.clip(0, 9)
        z[i] = scores.mean() / np.sqrt(max(1 - scores.var(), 0.25))
    limit = -ndtri(_LEVEL / 2 / len(smooth))
    surprising = [i for i in np.argsort(-np.abs(z))[:4] if abs(z[i]) > limit]
    if not surprising:
        return "ok", "The data agree with the prior."
    texts = [
        f"{names[i]} near {np.median(draws[i]):.3g}, where the prior expected "
        + " to ".join(f"{end:.3g}" for end in np.quantile(prior[i], [0.025, 0.975]))
        for i in surprising
    ]
    return "warning", f"The data put {'; '.join(texts)}. Check the units, or widen the prior."


def _against_nuts(view: View, program: Program, theta: Theta, rng: np.random.Generator) -> Result:
    try:
        reference = choose_engine(program, NUTS(draws=6000, target_accept=0.95), copy(rng))
    except ModelError as error:
        return "skipped", f"NUTS is no reference here: {error}"
    assert isinstance(reference, ModelEngine)
    rows, weights = view.remembered()
    batches = rows.batches(program.schema, weights)
    reference = reference.fit(batches)
    if reference.doubt:
        return "skipped", f"NUTS is no reference here: {reference.doubt}"
    # NUTS was fitted only to the settled decisions, so compare it with a fit to the same rows.
    if view.unsettled and view.unsettled.settled < view.rounds:
        settled = view.agent.new_engine().fit(batches)
        assert isinstance(settled, ModelEngine)
        theta = settled.draws(len(theta[0]), rng).theta
    truth = reference.draws(6000, rng).theta
    (ours, names), (theirs, _) = _flat(program, theta), _flat(program, truth)
    # Quantiles stand up to heavy tails, where means and sds would not.
    (low, middle, high), (our_low, our_middle, our_high) = (
        np.quantile(draws, [0.16, 0.5, 0.84], axis=1) for draws in (theirs, ours)
    )
    sd = (high - low) / 2 + 1e-300
    shift, stretch = (
        np.abs(our_middle - middle) / sd,
        np.abs(our_high - our_low - high + low) / (2 * sd),
    )
    figures = f"medians differ by up to {shift.max():.2f} sd, and widths by {stretch.max():.0%}"
    excess = np.maximum(shift / 0.3, stretch / 0.25)
    if excess.max() > 1:
        worst = names[excess.argmax()]
        return (
            "warning",
            f'NUTS disagrees, most about {worst}: {figures}. Try inference="smc" or "nuts".',
        )
    return "ok", f"NUTS agrees: {figures}."
