"""How each outcome of a latent Gaussian model depends on its predictor.

A *noise class* is a set of rows whose noise sds are known multiples of one sd, which the
hyperparameters set. It is either one level of an index input, or all the rows.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from pytensor.graph.basic import Variable

from bayesbandits.data.types import Array, Columns, Theta
from bayesbandits.model.closed_forms.generic_rows import index_columns
from bayesbandits.model.closed_forms.glm import PredictorLogp, concave_logp
from bayesbandits.model.closed_forms.linearity import factors
from bayesbandits.model.expressions import depends_on, lift_shapes, without_checks
from bayesbandits.model.graph import ModelGraph, Outcome
from bayesbandits.model.kernels.kernel import Kernel
from bayesbandits.model.program import Program
from bayesbandits.model.reading.probe import PROBE_ROWS, each

_MOST_NOISES = 64


class Link(ABC):
    """An outcome's likelihood given its predictor. Its rows fall into `noises` noise classes."""

    noises = 1
    column: str | None = None  # the input that holds each row's class

    @abstractmethod
    def sds(self, hyper: Theta) -> Array:
        """Return each class's noise sd, with shape (values of the hyperparameters, classes)."""


class NormalLink(Link):
    """A Normal outcome, or the log of a LogNormal one, whose rows fall into noise classes."""

    def __init__(
        self, graph: ModelGraph, outcome: Outcome, column: str | None, trial: Theta, probe: Columns
    ) -> None:
        self._outcome, self.column, self._trial = outcome.name, column, next(each(trial))
        self._logarithmic = outcome.family == "LogNormal"
        (sd,) = without_checks(lift_shapes([outcome.params[1]]))
        self._sd = Kernel([sd], graph.given, graph.columns, graph.n_rows)
        self._is_even = set(self._sd.reads) <= {column}
        self.noises = index_columns(graph)[column] if column else 1
        self._classes = {name: values[:1].repeat(self.noises, 0) for name, values in probe.items()}
        if column:
            self._classes[column] = np.arange(self.noises, dtype=probe[column].dtype)
        self._trial_sds = self.sds(trial)[0]

    def sds(self, hyper: Theta) -> Array:
        (sds,) = self._sd.batch(hyper, self._classes, self.noises)
        return sds.reshape(len(sds), -1) * np.ones(self.noises)

    def values(self, columns: Columns) -> Array:
        return np.log(columns[self._outcome]) if self._logarithmic else columns[self._outcome]

    def multiples(self, columns: Columns, n: int) -> Array | float:
        """Return each row's noise sd divided by the sd of its noise class."""
        if self._is_even:
            return 1.0
        classes = columns[self.column] if self.column else 0
        return self._sd.one(self._trial, columns, n)[0] / self._trial_sds[classes]

    def holds(self, hyper: Theta, columns: Columns, n: int) -> bool:
        """Tell whether the model's sd for each row equals its class's sd times `multiples`."""
        classes = columns[self.column] if self.column else [0]
        own = self._sd.batch(hyper, columns, n)[0].reshape(len(hyper[0]), -1)
        return np.allclose(self.sds(hyper)[:, classes] * self.multiples(columns, n), own, 1e-6, 0)


@dataclass(frozen=True)
class ConcaveLink(Link):
    """A log-concave likelihood that is not a `NormalLink`. It may read hyperparameters."""

    logp: PredictorLogp

    @property
    def reads(self) -> list[int]:
        """The positions of the hyperparameters that the likelihood reads."""
        return self.logp.reads

    def sds(self, hyper: Theta) -> Array:
        return np.ones((len(hyper[0]), 1))


@np.errstate(all="ignore")
def link_of(
    program: Program, graph: ModelGraph, outcome: Outcome, predictor: Variable, trials: Theta
) -> Link:
    """Return the outcome's `NormalLink` if it has one, and otherwise its `ConcaveLink`.

    The link is checked at `trials`, a few typical values of the hyperparameters. Raise `Unsuitable`
    if the likelihood is not known to be log-concave.
    """
    mean, sd, *_ = [*outcome.params, None, None]
    is_normal = program.likelihoods[outcome.name].quadratic and mean is predictor
    if is_normal and not depends_on([sd], graph.theta):
        # The sd is class × known multiple if its learned factors read no more than the class.
        learned = [factor for factor in factors(sd) if depends_on([factor], graph.given)]
        reads = graph.reads(learned)
        few = [name for name, levels in index_columns(graph).items() if levels <= _MOST_NOISES]
        column = next((name for name in reads if name in few), None)
        if set(reads) <= {column}:
            normal = NormalLink(graph, outcome, column, trials, program.probe)
            if normal.holds(trials, program.probe, PROBE_ROWS):
                return normal
    first = [values[:1] for values in trials]
    return ConcaveLink(concave_logp(program, graph, outcome, predictor, first))
