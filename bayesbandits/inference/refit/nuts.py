"""Reference answers from the No-U-Turn sampler."""

from collections.abc import Sequence

import numpy as np
from arviz_stats.base import array_stats

from bayesbandits.data.batch import Batch
from bayesbandits.data.types import Array, Columns, Theta
from bayesbandits.errors import warn
from bayesbandits.inference.draws import CHAINS, ThetaDraws
from bayesbandits.inference.particles.target import Posterior
from bayesbandits.inference.particles.tempering import prior_points
from bayesbandits.inference.refit.base import RefitEngine, require_smooth, start_points
from bayesbandits.inference.refit.peaks import Peaks, Recentred
from bayesbandits.inference.settings import NUTS
from bayesbandits.model.program import Program
from bayesbandits.model.recentring import Recentring
from bayesbandits.threads import globals_lock

# A short run shows how much the rows say about each group, which sets how far it is centred.
_PILOT = {"tune": 100, "draws": 40, "maxdepth": 6}


class NUTSEngine(RefitEngine):
    name = "nuts"
    assurance = "samples the model's logp"
    learned = (*RefitEngine.learned, "_peaks", "_next_search", "_diverged")

    def __init__(self, program: Program, rng: np.random.Generator, settings: NUTS) -> None:
        require_smooth(program)
        self._settings, self._peaks = settings, Peaks(start_points(program, 256, rng))
        self._next_search = 0.0  # the rows at which other modes are next sought
        super().__init__(program, rng, settings)

    def _fit_rows(self, batches: Sequence[Batch]) -> tuple[Theta, None]:
        length = -(-self._settings.draws // CHAINS)
        points, self._diverged, self.doubt = self._run(batches, length, self._rng)
        if batches and not self.doubt and self.seen >= self._next_search:
            self.doubt = self._doubt_of_other_modes(Posterior(self._program, batches), points)
            self._next_search = 0.0 if self.doubt else 1.25 * self.seen
        return self._program.space.theta(points), None

    def _doubt_of_other_modes(self, posterior: Posterior, points: Array) -> str:
        recentring = self._program.derive(Recentring)
        if not recentring.moved:
            return self._peaks.doubt(self.name, posterior, points.std(1))
        target = Recentred(posterior, recentring, points[:, :: 1 + points.shape[1] // 256])
        peaks = Peaks(np.nan_to_num(target.forward(self._peaks.starts)))
        return peaks.doubt(self.name, target, target.forward(points).std(1))

    def chains(self, length: int, rng: np.random.Generator) -> ThetaDraws:
        run = max(length, 100)  # enough for R-hat to mean something
        if self.seen == self._fitted and len(self._diverged) >= CHAINS * run:
            theta, diverged, doubt = self._theta, self._diverged, self.doubt
        else:
            points, diverged, doubt = self._run(self.evidence.batches(), run, rng)
            theta = list(self._program.space.theta(points))
        if doubt:
            warn(doubt)
        kept = np.arange(len(diverged)).reshape(CHAINS, -1)[:, :length].ravel()
        chains = ThetaDraws(self._program, [values[kept] for values in theta])
        chains.stats = {"diverging": diverged[kept]}
        return chains

    def _run(
        self, batches: Sequence[Batch], draws: int, rng: np.random.Generator
    ) -> tuple[Array, Array, str]:
        """Return points, which of them diverged, and any doubt about them."""
        if not batches:
            points = prior_points(self._program, CHAINS * draws, rng)
            return points, np.zeros(CHAINS * draws, bool), ""
        with globals_lock:
            from bayesbandits.model.nuts import density_for  # nutpie is slow to import

        settings, middle = self._settings, self._program.space.theta(self._peaks.centre[:, None])
        seeds = rng.integers(1, 2**62, size=2).tolist()
        try:
            density = density_for(self._program, batches, middle)
            fit: Columns = density.recentring.no_data
            if fit:
                pilot, _ = density.sample(batches, fit, chains=CHAINS, seed=seeds[1], **_PILOT)
                pilot = pilot.reshape(len(pilot), -1)
                fit = density.recentring.fit(
                    pilot, Posterior(self._program, batches).gradient(pilot)
                )
            chains, diverged = density.sample(
                batches,
                fit,
                chains=CHAINS,
                draws=draws,
                tune=settings.tune,
                target_accept=settings.target_accept,
                seed=seeds[0],
            )
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]  # the rest is a stack trace
            raise ValueError(f'nuts could not sample ({cause}). Try inference="smc".') from error
        r_hat, doubt = array_stats.rhat(chains), ""
        # Short chains have a noisy R-hat, and the largest of many is noisier still.
        if not r_hat.max() < 1.05 + 10 / draws:
            name = str(self._program.space.names[np.nan_to_num(r_hat, nan=np.inf).argmax()])
            doubt = f'the chains of nuts disagree about {name!r}. Try inference="smc".'
        elif diverged.mean() > 0.002:
            doubt = (
                "nuts diverged, so the posterior may be biased. Try NUTS(target_accept=0.99), "
                'or inference="smc".'
            )
        return chains.reshape(len(chains), -1), diverged.ravel(), doubt
