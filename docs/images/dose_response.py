"""Draws dose_response.png: a dose-finding bandit, early and late. Run as: make picture"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import bayesbandits as bb

with pm.Model() as emax:
    dose = pm.Data("dose", [0.0])
    base = pm.Normal("base", 0, 1)
    top = pm.HalfNormal("top", 2)
    ed50 = pm.LogNormal("ed50", 3, 1)
    effect = base + top * dose / (ed50 + dose)
    pm.Normal("response", effect, 0.5, observed=[0.0])
    pm.Deterministic("utility", effect - 0.004 * dose)


def true_effect(dose):
    return 0.2 + 1.5 * dose / (8 + dose)


model = bb.RewardModel(emax, arms={"dose": [0, 2.5, 5, 10, 20, 40, 80, 160]}, reward="utility")
bandit, rng = bb.Bandit(model, seed=0), np.random.default_rng(0)
for _ in range(500):
    decision = bandit.select()
    bandit.update(decision, rng.normal(true_effect(decision.arm), 0.5))

figure, (early, late, arms) = plt.subplots(1, 3, figsize=(10, 3), layout="constrained")
doses = np.linspace(0, 160, 200)
for ax, patients in ((early, 10), (late, 500)):
    legend = bb.plots.curve(bandit.as_of(patients), ax=ax).get_legend()
    (truth,) = ax.plot(doses, true_effect(doses) - 0.004 * doses, "k--", lw=1)
    ax.set(title=f"After {patients} simulated patients", xlabel="Dose", ylim=(-0.6, 2.1))
    legend.remove()
names = [text.get_text().replace("\n", " ") for text in legend.get_texts()]
place = {"loc": "outside lower center", "ncols": 6, "frameon": False}
figure.legend([truth, *legend.legend_handles], ["Truth", *names], **place)
bb.plots.arms(bandit, ax=arms).set(title="Which dose is best?", ylabel="Dose")
for ax in (early, late, arms):
    ax.spines[["top", "right"]].set_visible(False)
figure.savefig(Path(__file__).with_suffix(".png"), dpi=100, metadata={"Software": None})
