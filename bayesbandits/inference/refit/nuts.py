"""Reference answers from the No-U-Turn sampler."""

from collections.abc import Sequence

import numpy as np
from arviz_stats.base import array_stats

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array, Theta
from bayesbandits.errors import warn
from bayesbandits.inference.base import CHAINS
from bayesbandits.inference.particles.target import Target
from bayesbandits.inference.refit.base import (
    Draws,
    Fit,
    RefitEngine,
    prior_points,
    require_smooth,
    start_points,
)
from bayesbandits.inference.refit.peaks import Peaks
from bayesbandits.inference.settings import NUTS
from bayesbandits.model.program import Program


class NUTSEngine(RefitEngine):
    name = "nuts"
    learned = (*RefitEngine.learned, "_peaks")

    def __init__(self, program: Program, rng: np.random.Generator, settings: NUTS) -> None:
        require_smooth(program)
        self._settings, self._peaks = settings, Peaks(start_points(program, 256, rng))
        super().__init__(program, rng, settings)

    def _refit(self, batches: Sequence[Batch], last: Fit | None, rng: np.random.Generator) -> Fit:
        return Draws(self._run(batches, -(-self._settings.draws // CHAINS), rng)[0])

    def sample(self, chains: int, draws: int, rng: np.random.Generator) -> Theta:
        return self.sample_with_stats(chains, draws, rng)[0]

    def sample_with_stats(
        self, chains: int, draws: int, rng: np.random.Generator
    ) -> tuple[Theta, dict[str, Array]]:
        length = max(draws, 100)  # enough for R-hat to mean something
        points, diverged = self._run(self._evidence.batches(), length, rng)
        points = points.reshape(-1, CHAINS, length)[:, :chains, :draws].reshape(len(points), -1)
        stats = {"diverging": diverged.reshape(CHAINS, length)[:chains, :draws].ravel()}
        return self._program.space.theta(points), stats

    def _run(
        self, batches: Sequence[Batch], draws: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        if not batches:
            return prior_points(self._program, CHAINS * draws, rng), np.zeros(CHAINS * draws, bool)
        from bayesbandits.model.nuts import density_for  # nutpie is slow to import

        settings, middle = self._settings, self._program.space.theta(self._peaks.centre[:, None])
        try:
            chains, diverged = density_for(self._program, batches, middle).sample(
                batches,
                chains=CHAINS,
                draws=draws,
                tune=settings.tune,
                target_accept=settings.target_accept,
                seed=int(rng.integers(1, 2**62)),
            )
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]  # the rest is a stack trace
            raise ValueError(f'nuts could not sample ({cause}). Try inference="smc".') from error
        r_hat = array_stats.rhat(chains, chain_axis=0, draw_axis=1)
        # Short chains have a noisy R-hat, and the largest of many is noisier still.
        if not r_hat.max() < 1.05 + 10 / draws:
            name = str(self._program.space.names[np.nan_to_num(r_hat, nan=np.inf).argmax()])
            warn(f'the chains of nuts disagree about {name!r}. Try inference="smc".')
        elif diverged.mean() > 0.002:
            warn(
                "nuts diverged, so the posterior may be biased. Try NUTS(target_accept=0.99), a "
                'non-centred model, or inference="smc".'
            )
        else:
            target = Target(self._program, batches)
            self._peaks.warn_of_rivals(self.name, target, chains.std((0, 1)))
        return chains.reshape(-1, chains.shape[2]).T, diverged
