"""What the Laplace and variational engines share: a Gaussian, corrected by importance weights."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array, Theta
from bayesbandits.errors import Unsuitable
from bayesbandits.inference.draws import ThetaDraws
from bayesbandits.inference.particles.mixing import ThetaMixer, continue_chains
from bayesbandits.inference.particles.proposal import Proposal
from bayesbandits.inference.particles.target import Posterior
from bayesbandits.inference.refit.base import DRAWS, RefitEngine, require_smooth, start_points
from bayesbandits.inference.refit.peaks import Peaks
from bayesbandits.inference.refit.quality import quality
from bayesbandits.inference.settings import Schedule
from bayesbandits.inference.weights import effective_size, relative, replace_weightless
from bayesbandits.model.program import Program

MOST_PARAMETERS = 2000
# Other modes are sought each time that the rows have grown this many times.
_SEARCH_GROWTH = 4
_LEAST_EFFICIENCY = 0.4


class NormalFit(NamedTuple):
    mean: Array
    root: Array

    def at(self, standard: Array) -> Array:
        return self.mean[:, None] + self.root @ standard


class NormalEngine(RefitEngine):
    assurance = "weighs its draws by the model's logp"
    learned = (*RefitEngine.learned, "_peaks", "_points", "_last", "_next_search")

    def __init__(self, program: Program, rng: np.random.Generator, settings: Schedule) -> None:
        require_smooth(program)
        if program.space.size > MOST_PARAMETERS:
            raise Unsuitable(f"a dense covariance serves at most {MOST_PARAMETERS:,} parameters")
        self._peaks, self._next_search = Peaks(start_points(program, 256, rng)), 0.0
        self._last: list[Array] = []  # the last fit's mean and root
        super().__init__(program, rng, settings)

    @property
    def _prior(self) -> NormalFit:
        return NormalFit(self._peaks.centre, np.diag(self._peaks.spread))

    @abstractmethod
    def _approximate(self, target: Posterior, last: NormalFit | None) -> NormalFit:
        """Fit the target, from the last fit if there is one, or raise `Unsuitable`."""

    @np.errstate(all="ignore")
    def _fit_rows(self, batches: Sequence[Batch]) -> tuple[Theta, Array]:
        target, searches = Posterior(self._program, batches), self.seen >= self._next_search
        fit = self._approximate(target, None if searches else NormalFit(*self._last))
        proposal = Proposal.around(*fit)
        points = proposal.draw(DRAWS, self._rng)
        log_ratios = target.evaluate(points).base - proposal.logp(points)
        self._points, (log_weights,) = replace_weightless(points, log_ratios[None])
        self._last, self.doubt = list(fit), ""
        if not effective_size(relative(log_weights[None])) >= _LEAST_EFFICIENCY * DRAWS:
            self.doubt = (
                f'the posterior is too far from Gaussian for {self.name}. Try inference="smc".'
            )
        elif searches:
            sds = np.linalg.norm(fit.root, axis=1)
            self.doubt = self._peaks.doubt(self.name, target, sds, fit.mean)
            self._next_search = 0.0 if self.doubt else _SEARCH_GROWTH * self.seen + 1
        return self._program.space.theta(self._points), log_weights

    def quality(self) -> dict[str, Any]:
        fit, target = NormalFit(*self._last), Posterior(self._program, self.evidence.batches())
        standard = np.random.default_rng(0).standard_normal((len(fit.mean), DRAWS))
        return quality(target.evaluate(fit.at(standard)).base + (standard**2).sum(0) / 2)

    def chains(self, length: int, rng: np.random.Generator) -> ThetaDraws:
        program = self._program
        mixer, target = ThetaMixer(program), Posterior(program, self.evidence.batches())
        points = continue_chains(self._points, self._log_weights, length, mixer, target, rng)
        chains = ThetaDraws(program, program.space.theta(points))
        chains.attrs = self.quality()
        return chains
