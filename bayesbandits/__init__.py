"""Thompson sampling from any PyMC model, in microseconds."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bayesbandits import bounds as bounds
    from bayesbandits import oracles as oracles
    from bayesbandits import plots as plots
    from bayesbandits import problems as problems
    from bayesbandits.analysis.diagnosis import Diagnosis as Diagnosis
    from bayesbandits.analysis.evaluation.evaluate import OverlapWarning as OverlapWarning
    from bayesbandits.analysis.evaluation.evaluate import evaluate as evaluate
    from bayesbandits.analysis.stopping import Stop as Stop
    from bayesbandits.bandit import Bandit as Bandit
    from bayesbandits.choice.constraints import Budget as Budget
    from bayesbandits.choice.constraints import Constraint as Constraint
    from bayesbandits.choice.constraints import Escalation as Escalation
    from bayesbandits.data.forgetting import Discount as Discount
    from bayesbandits.data.forgetting import Window as Window
    from bayesbandits.data.regions import Interval as Interval
    from bayesbandits.data.regions import Simplex as Simplex
    from bayesbandits.data.silence import Delay as Delay
    from bayesbandits.data.silence import Expiry as Expiry
    from bayesbandits.errors import InferenceWarning as InferenceWarning
    from bayesbandits.errors import JournalError as JournalError
    from bayesbandits.errors import ModelError as ModelError
    from bayesbandits.errors import NoArmError as NoArmError
    from bayesbandits.errors import StaleModelError as StaleModelError
    from bayesbandits.inference.engine import Density as Density
    from bayesbandits.inference.engine import Engine as Engine
    from bayesbandits.inference.settings import ADVI as ADVI
    from bayesbandits.inference.settings import NUTS as NUTS
    from bayesbandits.inference.settings import SMC as SMC
    from bayesbandits.inference.settings import Bootstrap as Bootstrap
    from bayesbandits.inference.settings import Laplace as Laplace
    from bayesbandits.loop.decision import Decision as Decision
    from bayesbandits.model.builders import bernoulli_model as bernoulli_model
    from bayesbandits.model.builders import gaussian_model as gaussian_model
    from bayesbandits.model.builders import linear_model as linear_model
    from bayesbandits.model.builders import logistic_model as logistic_model
    from bayesbandits.model.builders import poisson_model as poisson_model
    from bayesbandits.model.builders import preference_model as preference_model
    from bayesbandits.model.estimator_model import EstimatorModel as EstimatorModel
    from bayesbandits.model.reward_model import RewardModel as RewardModel
    from bayesbandits.model.tabular import tabular_model as tabular_model
    from bayesbandits.policies.base import Policy as Policy
    from bayesbandits.policies.competitive import Competitive as Competitive
    from bayesbandits.policies.duels import DoubleThompson as DoubleThompson
    from bayesbandits.policies.duels import ThompsonDuels as ThompsonDuels
    from bayesbandits.policies.exp3 import EXP3 as EXP3
    from bayesbandits.policies.explore_then_commit import ExploreThenCommit as ExploreThenCommit
    from bayesbandits.policies.firing import FiringUCB as FiringUCB
    from bayesbandits.policies.gaussian_thompson import GaussianThompson as GaussianThompson
    from bayesbandits.policies.gittins import Gittins as Gittins
    from bayesbandits.policies.greedy import EpsilonGreedy as EpsilonGreedy
    from bayesbandits.policies.halving import SuccessiveHalving as SuccessiveHalving
    from bayesbandits.policies.information import InformationDirected as InformationDirected
    from bayesbandits.policies.information_gain import InformationGain as InformationGain
    from bayesbandits.policies.inversion import UCBG as UCBG
    from bayesbandits.policies.inversion import WAGP as WAGP
    from bayesbandits.policies.linear import GLMUCB as GLMUCB
    from bayesbandits.policies.linear import LinUCB as LinUCB
    from bayesbandits.policies.lucb import LUCB as LUCB
    from bayesbandits.policies.ossb import OSSB as OSSB
    from bayesbandits.policies.posterior_ucb import GPUCB as GPUCB
    from bayesbandits.policies.posterior_ucb import BayesUCB as BayesUCB
    from bayesbandits.policies.rotting import RAWUCB as RAWUCB
    from bayesbandits.policies.situation import Situation as Situation
    from bayesbandits.policies.thompson import ThompsonSampling as ThompsonSampling
    from bayesbandits.policies.top_two import TopTwoThompson as TopTwoThompson
    from bayesbandits.policies.ts_ucb import TSUCB as TSUCB
    from bayesbandits.policies.ucb import KLUCB as KLUCB
    from bayesbandits.policies.ucb import MOSS as MOSS
    from bayesbandits.policies.ucb import UCB as UCB
    from bayesbandits.policies.ucb_s import UCBS as UCBS
    from bayesbandits.policies.verdict import Verdict as Verdict
    from bayesbandits.policies.whittle import Whittle as Whittle
    from bayesbandits.simulation.environment import Environment as Environment
    from bayesbandits.simulation.movielens import MovieLens as MovieLens
    from bayesbandits.simulation.movielens import load_movielens as load_movielens
    from bayesbandits.simulation.result import SimulationResult as SimulationResult
    from bayesbandits.simulation.runner import simulate as simulate
    from bayesbandits.storage.settings import Journal as Journal

# These names are the whole public API. Each loads on first use, as PyMC takes seconds to import.
_MODULES = {
    "ADVI": "inference.settings",
    "Bandit": "bandit",
    "BayesUCB": "policies.posterior_ucb",
    "Bootstrap": "inference.settings",
    "Budget": "choice.constraints",
    "Competitive": "policies.competitive",
    "Constraint": "choice.constraints",
    "Decision": "loop.decision",
    "Delay": "data.silence",
    "Density": "inference.engine",
    "Diagnosis": "analysis.diagnosis",
    "Discount": "data.forgetting",
    "DoubleThompson": "policies.duels",
    "EXP3": "policies.exp3",
    "Engine": "inference.engine",
    "Environment": "simulation.environment",
    "EpsilonGreedy": "policies.greedy",
    "Escalation": "choice.constraints",
    "EstimatorModel": "model.estimator_model",
    "Expiry": "data.silence",
    "ExploreThenCommit": "policies.explore_then_commit",
    "FiringUCB": "policies.firing",
    "GLMUCB": "policies.linear",
    "GPUCB": "policies.posterior_ucb",
    "GaussianThompson": "policies.gaussian_thompson",
    "Gittins": "policies.gittins",
    "InferenceWarning": "errors",
    "InformationDirected": "policies.information",
    "InformationGain": "policies.information_gain",
    "Interval": "data.regions",
    "Journal": "storage.settings",
    "JournalError": "errors",
    "KLUCB": "policies.ucb",
    "LUCB": "policies.lucb",
    "Laplace": "inference.settings",
    "LinUCB": "policies.linear",
    "MOSS": "policies.ucb",
    "ModelError": "errors",
    "MovieLens": "simulation.movielens",
    "NUTS": "inference.settings",
    "NoArmError": "errors",
    "StaleModelError": "errors",
    "OSSB": "policies.ossb",
    "OverlapWarning": "analysis.evaluation.evaluate",
    "Policy": "policies.base",
    "RAWUCB": "policies.rotting",
    "RewardModel": "model.reward_model",
    "SMC": "inference.settings",
    "Simplex": "data.regions",
    "SimulationResult": "simulation.result",
    "Situation": "policies.situation",
    "Stop": "analysis.stopping",
    "SuccessiveHalving": "policies.halving",
    "TSUCB": "policies.ts_ucb",
    "ThompsonDuels": "policies.duels",
    "ThompsonSampling": "policies.thompson",
    "TopTwoThompson": "policies.top_two",
    "UCB": "policies.ucb",
    "UCBG": "policies.inversion",
    "UCBS": "policies.ucb_s",
    "Verdict": "policies.verdict",
    "WAGP": "policies.inversion",
    "Whittle": "policies.whittle",
    "Window": "data.forgetting",
    "bernoulli_model": "model.builders",
    "evaluate": "analysis.evaluation.evaluate",
    "gaussian_model": "model.builders",
    "linear_model": "model.builders",
    "load_movielens": "simulation.movielens",
    "logistic_model": "model.builders",
    "poisson_model": "model.builders",
    "preference_model": "model.builders",
    "simulate": "simulation.runner",
    "tabular_model": "model.tabular",
}
__all__ = ["bounds", "oracles", "plots", "problems"]
__all__ += list(_MODULES)


def __getattr__(name: str) -> Any:
    if name in ("bounds", "oracles", "plots", "problems"):
        return import_module(f"{__name__}.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
