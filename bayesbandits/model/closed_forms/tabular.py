"""Recognises the model that `tabular_model` writes, or a copy of it."""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from bayesbandits.data.model import ARM, OUTCOME
from bayesbandits.data.types import Array
from bayesbandits.errors import Unsuitable
from bayesbandits.model.closed_forms.exactness import confirm, probe_draws
from bayesbandits.model.kernels.kernel import Kernel
from bayesbandits.model.program import Program
from bayesbandits.model.reading.probe import PROBE_ROWS

PARAMETERS = ("noise_variance", "common_weights", "arm_weights")
VALUES, BLOCKS, BLOCK_OF, BLOCK_SD = "basis_values", "basis_block", "block_of", "block_sd"


@dataclass(frozen=True)
class TabularForm:
    """An arm's mean is (common weights + arm weights) · basis.

    The arm weights sum to 0 over the arms. The first basis function is the constant 1.
    """

    arms: int
    basis: Kernel  # its output has shape (rows, functions)
    block_of: Array  # the block of each function. A block's weights share one prior sd.
    kinds: Array  # by block, a number that blocks of one kind share
    sds: Array  # each block's prior sd, before any is learned
    is_plain: bool  # whether the reward is that mean


def tabular_form(program: Program) -> TabularForm:
    graph = program.graph
    is_tabular = "scales" in program.learned_settings and list(graph.outcomes) == [OUTCOME]
    if not is_tabular or graph.potentials or tuple(p.name for p in graph.parameters) != PARAMETERS:
        raise Unsuitable("the model is not that of tabular_model()")
    basis = Kernel(program.quantities((VALUES,)).outputs, [], graph.columns, graph.n_rows)
    (values,) = basis.one((), program.probe, PROBE_ROWS)
    claims = []
    for theta, _ in probe_draws(program, graph):
        variance, common, own = theta
        means = np.vecdot(common + own.T[program.probe[ARM]], values)
        claims.append((theta, stats.norm.logpdf(program.probe[OUTCOME], means, np.sqrt(variance))))
    confirm(program, graph, OUTCOME, claims)
    kinds = [name.partition(":")[0] for name in graph.coords[BLOCKS]]
    return TabularForm(
        graph.parameters[-1].shape[1],
        basis,
        np.asarray(graph.constants[BLOCK_OF], int),
        np.array([kinds.index(kind) for kind in kinds]),
        np.asarray(graph.constants[BLOCK_SD]),
        graph.reward_name is None,
    )
