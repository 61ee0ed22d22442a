"""Takes the PyMC model that Bambi builds, and puts expressions in place of its design matrices.

So the priors, links and likelihood are Bambi's own, but a decision calls neither Bambi nor pandas.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from bambi.backend import PyMCModel as Backend
from bambi.families.multivariate import MultivariateFamily
from bambi.families.univariate import BinomialBaseFamily, Categorical
from bambi.models import ORDINAL_FAMILIES
from formulae.categorical import CategoricalBox
from formulae.terms.call_resolver import LazyVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from bayesbandits.data.arms import read_labels
from bayesbandits.data.tables import free_name
from bayesbandits.data.types import Label
from bayesbandits.errors import ModelError, listing
from bayesbandits.model.editing import copy_model
from bayesbandits.model.expressions import params_of
from bayesbandits.model.formulas.design import Design
from bayesbandits.model.kernels.oracle import evaluate
from bayesbandits.model.open_dims import Naming

# Bambi's inverse links use switches to keep a probability away from 0 and 1. Those switches would
# hide that the model is a GLM, so these plain links replace them.
_LINKS = {"logit": pt.sigmoid, "probit": pm.math.invprobit}
_IN_PYMC = "Write this model in PyMC."


class Formula:
    """A Bambi model, converted to a PyMC `model` with a `pm.Data` for each column.

    `naming` holds the labels of the categories, and Bambi's names for any renamed variables.
    """

    def __init__(self, spec: Any) -> None:
        _refuse_unsupported(spec)
        backend = Backend()  # a new one, as `spec.build()` would change the user's model
        with pm.Model(model=None):  # or it would join a model that the user is building
            backend.build(spec)
        self._spec, self._built = spec, backend.model
        components = list(_components(spec))
        used = [c for c in spec.data if any(c in part.var_names for part, _ in components)]
        table = spec.data[used].dropna() if spec.dropna else spec.data[used]
        self._design = Design(table, _find_levels(components[1:], table))
        self._groups: dict[str, set[str]] = {}  # by column, the dimensions that it indexes
        self._intercepts: dict[str, Variable] = {}
        self._renamed: dict[str, str] = {}
        self._codes = {n: {a: i for i, a in enumerate(v)} for n, v in self._design.levels.items()}
        self.reward: str | None = None

        replacements: dict[Variable, Variable] = {}
        observed = self._response(replacements, backend)
        for name, component in spec.conditional_parameters.items():
            predictor, link = self._predictor(component), _LINKS.get(spec.family.link[name].name)
            if link and not hasattr(spec.family, "transform_backend_eta"):
                replacements[self._built[component.alias or name].owner.inputs[0]] = link(predictor)
            elif isinstance(backend.components[name].output, Variable):
                replacements[backend.components[name].output] = predictor
        self.model, self.naming = self._assembled(replacements, observed)

    def dims_of(self, columns: list[str]) -> list[str]:
        """Return the PyMC dimension of each grouping column that is to accept new labels."""
        for name in columns:
            if name not in self._groups:
                raise ValueError(
                    f"{name!r} in open_dims must be a column that stands alone after a bar, as in "
                    f"(1 | store). This formula's are: {listing(self._groups)}"
                )
            parts = [(c, groups) for c, groups in _components(self._spec) if name in c.var_names]
            if len(self._groups[name]) > 1 or not all(groups == 1 for _, groups in parts):
                raise ModelError(
                    f"{name!r} cannot be open, as the formula also uses it in a common term, an "
                    "interaction or under an alias, which would have no value for a new label. Use "
                    "it only after a bar, or leave it out of open_dims."
                )
        return [dim for name in columns for dim in self._groups[name]]

    def _variable(self, term: Any) -> Variable:
        return self._built[term.alias or term.name]

    def _predictor(self, component: Any) -> Variable:
        design = self._design
        parts = [design.term(term.term) for term in component.offset_terms.values()]
        shift = []
        for term in component.common_terms.values():
            weights = self._variable(term)
            parts.append(_weighted(design.term(term.term), weights))
            shift.append((np.mean(term.data, 0, float) * weights).sum())
        term = component.intercept_term
        if term:
            intercept = self._variable(term)
            if shift and self._spec.center_predictors:
                # Bambi puts its prior on the intercept for centred predictors, but reports the
                # intercept for uncentred ones.
                name = intercept.name
                self._renamed[name] = f"{name}_centered"
                intercept = self._intercepts[name] = intercept - pt.add(*shift)
            parts.append(intercept)
        for term in component.group_specific_terms.values():
            effects = self._effects(term)
            if term.kind != "intercept":
                columns = design.term(term.term.expr)
                effects = effects * (columns[:, None] if columns.ndim < effects.ndim else columns)
            parts.append(effects.sum(1) if effects.ndim > 1 else effects)
        total = pt.add(*parts) if parts else pt.constant(0.0, dtype="float64")
        return (
            total if total.ndim else pt.broadcast_to(total, (self._built.dim_lengths["__obs__"],))
        )

    def _effects(self, term: Any) -> Variable:
        """Return a group-specific term's coefficients, indexed by each row's group."""
        design, effects, factors = self._design, self._variable(term), term.term.factor.components
        names = [_bare_column(factor) for factor in factors]
        if not all(
            design.levels.get(n) == list(f.levels) for n, f in zip(names, factors, strict=True)
        ):
            raise ModelError(
                f"the groups of {term.name!r} must be columns. Compute them as a column of the "
                "DataFrame, and use that in the formula."
            )
        if len(names) == 1:
            dim = self._built.named_vars_to_dims[effects.name][0]
            self._groups.setdefault(names[0], set()).add(dim)
            self._built.coords[dim] = tuple(factors[0].levels)  # Bambi has made them text
        else:
            rest = [effects.shape[axis] for axis in range(1, effects.ndim)]
            effects = effects.reshape([*(len(factor.levels) for factor in factors), *rest])
        return effects[tuple(map(design.column, names))]

    def _response(
        self, replacements: dict[Variable, Variable], backend: Any
    ) -> dict[Variable, Variable]:
        """Name the outcome after its column, and return any replacement for its observed array.

        If the outcome is binomial, the replacement for its trials is added to `replacements`.
        """
        spec, design, (rv,) = self._spec, self._design, self._built.observed_RVs
        response, value = spec.response_term, self._built.rvs_to_values[rv]
        (component,) = response.term.components
        name = _bare_column(component)
        if isinstance(spec.family, BinomialBaseFamily) and component.kind == "proportion":
            successes, trials = component.call.args
            name, counts = getattr(successes, "name", ""), response.term.data[:, 1]
            if _bare_name(trials) in design.table:
                new = design.column(trials.name, "int64")
                if trials.name in design.levels:  # a term takes them for categories too
                    new = pt.constant(design.levels[trials.name], dtype="int64")[new]
                # The trials are known only with the outcome, so the reward is the chance.
                if spec.family.name in ("binomial", "beta_binomial"):
                    self.reward = _parent(spec)
            elif (counts == counts[0]).all():
                new = pt.constant(counts[:1], dtype="int64")
            else:
                raise ModelError(f"the trials of {response.name!r} must be a column or a number")
            predictors = [part.output for part in backend.distributional_components.values()]
            for constant in ancestors([rv], blockers=predictors):
                if isinstance(constant, pt.TensorConstant) and np.array_equal(
                    constant.data, counts
                ):
                    replacements[constant] = new
        elif response.is_truncated or response.is_constrained:
            name = _bare_name(component.call.args[0])
            if (response.term.data[:, 1:] != response.term.data[0, 1:]).any():
                raise ModelError(f"the bounds of {response.name!r} differ by row. {_IN_PYMC}")
        elif not name and component.kind == "numeric":
            (name, *others) = sorted(component.var_names.intersection(design.table)) or [""]
            if others or not name or pd.api.types.is_numeric_dtype(design.table[name]):
                return {value: design.component(component)}
        if name not in design.table or name in _predictor_columns(spec):
            raise ModelError(
                f"the response {response.name!r} must be of one column, which no term reads. "
                "Compute it as a new column of the DataFrame, and use that in the formula."
            )
        self._renamed[rv.name] = name
        if component.kind == "categoric" or not pd.api.types.is_numeric_dtype(design.table[name]):
            self._codes[name] = _outcome_codes(response, design.table[name], evaluate(value))
        return {}

    def _assembled(
        self, replacements: dict[Variable, Variable], observed: dict[Variable, Variable]
    ) -> tuple[pm.Model, Naming]:
        """Return the new PyMC model and its `Naming`.

        A variable that Bambi named after a column is renamed, as the column's `pm.Data` needs the
        name.
        """
        built, data, exported = self._built, self._design.data, {}
        outcome = built.observed_RVs[0].name
        columns = {*data, self._renamed.get(outcome, outcome)}
        for name in columns.intersection(built.named_vars) - {outcome}:
            wanted = name if built[name] in built.deterministics else f"{name}_coef"
            self._renamed[name] = free_name(wanted, [*columns, *built.named_vars])
            exported[self._renamed[name]] = name
        self.reward = self._renamed.get(self.reward, self.reward)  # type: ignore[arg-type]
        ordinal = isinstance(self._spec.family, ORDINAL_FAMILIES)
        if ordinal:
            # Bambi's graph gives this name to an intermediate value, whereas its `predict` gives it
            # to the categories' probabilities. We follow `predict`.
            parent = _parent(self._spec)
            chances = self._renamed.get(parent, parent)
            self._renamed[parent] = free_name(f"{parent}_by_threshold", columns)
        model = copy_model(built, replacements, observed, list(data.values()), self._renamed)
        for name, intercept in self._intercepts.items():
            pm.Deterministic(free_name(name, columns), intercept, model=model)
        if ordinal:
            p = pm.Deterministic(chances, params_of(model.observed_RVs[0])[0], model=model)
            self.reward = free_name("mean_category", columns)
            pm.Deterministic(self.reward, (p * pt.arange(p.shape[1])).sum(1), model=model)
        return model, Naming(self._codes, exported=exported)


def _refuse_unsupported(spec: Any) -> None:
    response = spec.response_term
    if isinstance(spec.family, MultivariateFamily | Categorical):
        raise ModelError(f"Bambi's {spec.family.name} family is not supported. {_IN_PYMC}")
    if response.is_censored or response.is_weighted:
        raise ModelError(f"the response {response.name!r} is not supported. {_IN_PYMC}")
    for component in spec.conditional_parameters.values():
        if component.hsgp_terms:
            raise ModelError(
                f"the term {listing(component.hsgp_terms)} is not supported. Use a spline, as in "
                "bs(x, df=6), or write the model in PyMC."
            )


def _components(spec: Any) -> Iterator[tuple[Any, int]]:
    """Yield the response and then each factor of each term, each paired with a count.

    For a grouping factor, the count is the number of factors after the bar, as 2 in (1 | a:b). For
    any other it is 0.
    """
    yield spec.response_term.term.components[0], 0
    for parameter in spec.conditional_parameters.values():
        for term in parameter.group_specific_terms.values():
            factors = term.term.factor.components
            yield from ((factor, len(factors)) for factor in factors)
            yield from ((part, 0) for part in getattr(term.term.expr, "components", ()))
        for term in (parameter.common_terms | parameter.offset_terms).values():
            yield from ((part, 0) for part in term.term.components)


def _parent(spec: Any) -> str:
    """Name the parameter that the main formula is for."""
    parameter = spec.conditional_parameters[spec.family.likelihood.parent]
    return parameter.alias or parameter.name


def _predictor_columns(spec: Any) -> set[str]:
    return set().union(*(part.var_names for part, _ in list(_components(spec))[1:]))


def _bare_name(node: Any) -> str:
    return node.name if isinstance(node, LazyVariable) else ""


def _bare_column(component: Any) -> str:
    """Name the column of `g`, `C(g)`, `S(g)` or `T(g)`. Anything else gives ""."""
    if not hasattr(component, "call"):
        return component.name
    boxed = isinstance(component._intermediate_data, CategoricalBox)
    return _bare_name(component.call.args[0]) if boxed else ""


def _find_levels(components: list[tuple[Any, int]], table: pd.DataFrame) -> dict[str, list[Label]]:
    """List the values of each column that is text, or that some term takes for categories."""
    levels: dict[str, list[Label]] = {}
    for component, _ in sorted(components, key=lambda pair: not pair[1]):
        if component.kind == "categoric":
            name = _bare_column(component)
            if name in table:
                levels.setdefault(name, read_labels(component.levels, repr(name)))
    for component, _ in components:
        for name in component.var_names.intersection(table):
            if not pd.api.types.is_numeric_dtype(table[name]):
                levels.setdefault(name, sorted(table[name].unique().tolist()))
    return levels


def _weighted(design: Variable, weights: Variable) -> Variable:
    if design.ndim > 1:
        return pt.dot(design, weights)
    return design * (weights[0] if weights.ndim else weights)


def _outcome_codes(response: Any, column: pd.Series, observed: Any) -> dict[Label, int]:
    (component,) = response.term.components
    if response.family.name != "bernoulli" and component.kind == "categoric":
        return {level: code for code, level in enumerate(component.levels)}
    codes = dict(zip(column.tolist(), observed.tolist(), strict=True))
    if sorted(codes.values()) == [0, 1]:
        return codes
    if not all(isinstance(label, str) for label in codes) or set(codes.values()) - {0, 1}:
        raise ModelError(f"make the response {response.name!r} a column of 0s and 1s")
    # Several labels are failures, and the history cannot tell which one a row had.
    return {0: 0, 1: 1} | codes
