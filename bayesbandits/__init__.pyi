# These names are the whole public API. Type checkers read this file, and so does lazy_loader.

from . import bounds, oracles, plots, problems
from .analysis.diagnosis import Diagnosis
from .analysis.evaluation.evaluate import OverlapWarning, evaluate
from .analysis.stopping import Stop
from .bandit import Bandit
from .choice.constraints import Budget, Constraint, Escalation
from .data.forgetting import Discount, Window
from .data.regions import Interval, Simplex
from .data.silence import Delay, Expiry
from .errors import InferenceWarning, JournalError, ModelError, NoArmError, StaleModelError
from .inference.engine import Density, Engine
from .inference.settings import ADVI, NUTS, SMC, Bootstrap, Laplace
from .loop.decision import Decision
from .model.builders import (
    bernoulli_model,
    gaussian_model,
    linear_model,
    logistic_model,
    poisson_model,
    preference_model,
)
from .model.estimator_model import EstimatorModel
from .model.reward_model import RewardModel
from .model.tabular import tabular_model
from .policies.base import Policy
from .policies.competitive import Competitive
from .policies.duels import DoubleThompson, ThompsonDuels
from .policies.exp3 import EXP3
from .policies.explore_then_commit import ExploreThenCommit
from .policies.firing import FiringUCB
from .policies.gaussian_thompson import GaussianThompson
from .policies.gittins import Gittins
from .policies.greedy import EpsilonGreedy
from .policies.halving import SuccessiveHalving
from .policies.information import InformationDirected
from .policies.information_gain import InformationGain
from .policies.inversion import UCBG, WAGP
from .policies.linear import GLMUCB, LinUCB
from .policies.lucb import LUCB
from .policies.ossb import OSSB
from .policies.posterior_ucb import GPUCB, BayesUCB
from .policies.rotting import RAWUCB
from .policies.situation import Situation
from .policies.thompson import ThompsonSampling
from .policies.top_two import TopTwoThompson
from .policies.ts_ucb import TSUCB
from .policies.ucb import KLUCB, MOSS, UCB
from .policies.ucb_s import UCBS
from .policies.verdict import Verdict
from .policies.whittle import Whittle
from .simulation.environment import Environment
from .simulation.movielens import MovieLens, load_movielens
from .simulation.result import SimulationResult
from .simulation.runner import simulate
from .storage.settings import Journal

__all__ = [
    "ADVI",
    "EXP3",
    "GLMUCB",
    "GPUCB",
    "KLUCB",
    "LUCB",
    "MOSS",
    "NUTS",
    "OSSB",
    "RAWUCB",
    "SMC",
    "TSUCB",
    "UCB",
    "UCBG",
    "UCBS",
    "WAGP",
    "Bandit",
    "BayesUCB",
    "Bootstrap",
    "Budget",
    "Competitive",
    "Constraint",
    "Decision",
    "Delay",
    "Density",
    "Diagnosis",
    "Discount",
    "DoubleThompson",
    "Engine",
    "Environment",
    "EpsilonGreedy",
    "Escalation",
    "EstimatorModel",
    "Expiry",
    "ExploreThenCommit",
    "FiringUCB",
    "GaussianThompson",
    "Gittins",
    "InferenceWarning",
    "InformationDirected",
    "InformationGain",
    "Interval",
    "Journal",
    "JournalError",
    "Laplace",
    "LinUCB",
    "ModelError",
    "MovieLens",
    "NoArmError",
    "OverlapWarning",
    "Policy",
    "RewardModel",
    "Simplex",
    "SimulationResult",
    "Situation",
    "StaleModelError",
    "Stop",
    "SuccessiveHalving",
    "ThompsonDuels",
    "ThompsonSampling",
    "TopTwoThompson",
    "Verdict",
    "Whittle",
    "Window",
    "bernoulli_model",
    "bounds",
    "evaluate",
    "gaussian_model",
    "linear_model",
    "load_movielens",
    "logistic_model",
    "oracles",
    "plots",
    "poisson_model",
    "preference_model",
    "problems",
    "simulate",
    "tabular_model",
]
