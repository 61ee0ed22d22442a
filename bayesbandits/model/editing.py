"""Edits a copy of the user's model: turns the arrays in `inputs=` into pm.Data, adds a reward."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.compile.builders import OpFromGraph, SymbolicOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.shape import SpecifyShape

from bayesbandits.data.tables import as_pandas, free_name, is_frame, read_table
from bayesbandits.data.types import Array
from bayesbandits.errors import ModelError, listing
from bayesbandits.model.closed_forms.linearity import is_affine
from bayesbandits.model.expressions import (
    Substitution,
    depends_on,
    expand,
    rebuild,
    unwrap,
    with_size,
)
from bayesbandits.model.kernels.oracle import evaluate
from bayesbandits.model.reading.means import NoMean, mean_of
from bayesbandits.model.reading.plain import assembled, entries_of, plain

# A view slices or reshapes an array. It works on NumPy arrays and on PyTensor variables.
type View = Callable[[Any], Any]


def edited(model: Any, inputs: Any, reward: Any) -> tuple[Any, Any]:
    """Return a model with a `pm.Data` for each of `inputs`, and the name of its reward."""
    model = plain(model)
    if not isinstance(model, pm.Model) or (inputs is None and not callable(reward)):
        return model, reward
    arrays = _read_arrays(model, inputs)
    replacements, observed = _find_arrays(model, arrays)
    leaves = ancestors([*replacements.values(), *observed.values()])
    data = sorted((v for v in leaves if v.name in arrays), key=lambda v: list(arrays).index(v.name))
    new = copy_model(model, replacements, observed, data, {})
    unused = [name for name in arrays if name not in new.named_vars]
    for name in unused:
        new.register_data_var(pytensor.shared(arrays[name], name))
    if callable(reward):
        expression = _call(reward, new)
        unused = [name for name in unused if not depends_on([expression], [new[name]])]
        reward = free_name("reward", [*new.named_vars, *new.coords])
        pm.Deterministic(reward, expression, model=new)
    if unused:
        raise ModelError(
            f"the model holds no array with the values of {listing(unused)} in inputs. Name each "
            "array as PyMC received it: for a model built on np.log(dose), that is np.log(dose). "
            "An array that a CustomDist's function reads must be one of its arguments."
        )
    return new, reward


def _read_arrays(model: pm.Model, inputs: Any) -> dict[str, Array]:
    if not (inputs is None or isinstance(inputs, Mapping) or is_frame(inputs)):
        raise ValueError(f"inputs must be a dict of arrays by name, not {type(inputs).__name__}")
    arrays = {}
    for name, given in (
        read_table(inputs, "inputs")[0] if is_frame(inputs) else inputs or {}
    ).items():
        if not isinstance(name, str):
            raise ValueError(f"the names in inputs must be text, not {name!r}")
        if name in [rv.name for rv in model.observed_RVs]:
            continue  # an outcome has its name already
        if name in model.named_vars or name in model.coords:
            kind = "dimension" if name in model.coords else "variable"
            raise ValueError(f"{name!r} in inputs is already a {kind} of the model. Pick another.")
        array = np.array(as_pandas(given))
        if array.dtype.kind not in "biuf":
            raise ValueError(
                f"{name!r} in inputs must be the numbers that the model was built on, such as "
                f"the codes of a column of labels, not values of dtype {array.dtype}"
            )
        if array.ndim == 0 or len(array) < 2:
            raise ValueError(
                f"{name!r} in inputs must have two rows or more, as it is found in the model by "
                "its values. Put a lone placeholder in a pm.Data."
            )
        arrays[name] = array
    return arrays


def _views(array: Array, shape: tuple[int, ...]) -> Iterator[View]:
    """Yield functions that reshape or transpose an array, or pick a column, to give `shape`."""
    if shape == array.shape:
        yield lambda x: x
    elif shape[:1] == array.shape[:1] and np.prod(shape) == array.size:
        yield lambda x: x.reshape((x.shape[0], *shape[1:]))
    elif array.ndim == 1 and shape == (1, len(array)):
        yield lambda x: x[None]
    elif array.ndim == 2 and shape == array.shape[:1]:
        yield from (lambda x, j=j: x[:, j] for j in range(array.shape[1]))
    if array.ndim == 2 and shape == array.shape[::-1]:
        yield lambda x: x.T


def _find_arrays(
    model: pm.Model, arrays: dict[str, Array]
) -> tuple[dict[Variable, Variable], dict[Variable, Variable]]:
    """Find `arrays` in the model by their values, and map each match to a new `pm.Data`.

    Return two mappings: one for the graph's constants, and one for the observed values.
    """
    roots = [*model.basic_RVs, *model.deterministics, *model.potentials]
    constants = [v for v in ancestors(roots) if isinstance(v, pt.TensorConstant) and v.ndim]
    replacements = _replacements(constants, arrays)
    read = set(ancestors(model.basic_RVs))  # a Potential may well read the outcome
    used = {v.name for v in ancestors([new for old, new in replacements.items() if old in read])}
    # A Binomial's trials may happen to equal its successes. So an array that the model reads as an
    # input is never also matched with the observed values.
    values = [model.rvs_to_values[rv] for rv in model.observed_RVs]
    others = {name: array for name, array in arrays.items() if name not in used}
    constants = [v for v in ancestors(values) if isinstance(v, pt.TensorConstant) and v.ndim]
    observed = _replacements(constants, others)
    data = {v.name: v for v in ancestors(list(replacements.values())) if v.name in others}
    same = {v: data[v.name] for v in ancestors(list(observed.values())) if v.name in data}
    return replacements, dict(zip(observed, rebuild(list(observed.values()), same), strict=True))


def _replacements(constants: list[Variable], arrays: dict[str, Array]) -> dict[Variable, Variable]:
    matches: dict[str, dict[Variable, View]] = {}
    for constant in constants:
        found = [
            (name, view)
            for name, array in arrays.items()
            for view in _views(array, constant.data.shape)
            if np.array_equal(view(array), constant.data, equal_nan=True)
        ]
        if len(found) > 1:
            raise ModelError(
                f"{listing(dict(found))} in inputs hold the same values twice, so their places in "
                "the model cannot be told apart. Put them in pm.Data, or build the model on rows "
                "in which they differ."
            )
        for name, view in found:
            matches.setdefault(name, {})[constant] = view
    replacements = {}
    for name, views in matches.items():
        # An array that is used both as an index and as a number must hold integers.
        kind = min((constant.data.dtype.kind for constant in views), key="buif".index)
        dtype = {"b": "bool", "f": "float64"}.get(kind, "int64")
        data = pytensor.shared(arrays[name].astype(dtype), name)
        for constant, view in views.items():
            new = view(data).astype("float64") if constant.dtype.startswith("float") else view(data)
            ones = [axis for axis, n in enumerate(constant.data.shape) if n == 1]
            replacements[constant] = pt.specify_broadcastable(new, *ones)
    return replacements


def _free_lengths(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
    """Rebuild a node that insists on its old inputs' lengths, so that it takes the new `inputs`.

    Return None for any other node.
    """
    if all(new.type == old.type for new, old in zip(inputs, node.inputs, strict=True)):
        return None
    if isinstance(node.op, SpecifyShape):
        lengths = zip(inputs[1:], node.inputs[0].type.shape, inputs[0].type.shape, strict=True)
        kept = [None if old and not new else length for length, old, new in lengths]
        return [pt.specify_shape(inputs[0], kept)]
    if isinstance(node.op, SymbolicRandomVariable):
        # Its make_node would insist on the old lengths. The reader builds it again from its inputs.
        return Apply(node.op, inputs, [output.type() for output in node.outputs]).outputs
    if isinstance(node.op, OpFromGraph) and not isinstance(node.op, SymbolicOp):
        return expand(node, inputs, _free_lengths)
    return None


def copy_model(
    model: pm.Model,
    replacements: Mapping[Variable, Variable],
    observed: Mapping[Variable, Variable],
    data: list[Variable],
    renamed: Mapping[str, str],
) -> pm.Model:
    """Copy a model, with some parts replaced by expressions of the new `pm.Data` in `data`.

    `replacements` applies to the model's variables, and `observed` to their observed values. PyMC's
    own `clone_model` refuses initial values, and keeps the lengths of constants.

    The copy shares its unchanged variables with the original. So `renamed` could rename the
    original's variables too, and must be empty for a user's model.
    """
    swap, entries = Substitution(replacements, _free_lengths), []
    for entry in entries_of(model):
        name, value = renamed.get(entry.name, entry.name), entry.observed
        value = None if value is None else rebuild([value], observed, _free_lengths)[0]
        entries.append(replace(entry, name=name, variable=swap(entry.variable), observed=value))
    new = assembled(model, entries)
    for variable in data:
        new.register_data_var(variable)
    return new


class _Variables(dict[str, Variable]):
    def __missing__(self, name: Any) -> Variable:
        raise ModelError(
            f"the reward asks for {name!r}, but the model's variables are {listing(self, 40)}"
        )


def _call(reward: Callable[[Any], Any], model: pm.Model) -> Variable:
    """Call the user's reward function, and replace each outcome in the result by its mean.

    Raise `ModelError` unless the reward is affine in each outcome that it reads.
    """
    outcomes = {
        rv: pt.tensor(dtype="float64", shape=(None,) * rv.ndim) for rv in model.observed_RVs
    }
    variables = _Variables(model.named_vars)
    for rv, value in outcomes.items():
        variables[rv.name] = value
        data = unwrap(model.rvs_to_values[rv])
        if data in model.data_vars:
            variables[data.name] = value
    try:
        with pm.Model(model=None):  # so that the function cannot add to the user's model
            expression = reward(variables)
    except ModelError:
        raise
    except Exception as error:  # it is the user's code
        raise ModelError(
            f"the reward function raised {type(error).__name__}: {error}. It is called once, with "
            "a dict of symbolic variables, so write it with pm.math as you would in the model."
        ) from error
    if not isinstance(expression, Variable):
        raise ModelError(
            "the reward function must return an expression of the variables that it is given, "
            f"not {type(expression).__name__}"
        )
    means = {}
    for rv, value in outcomes.items():
        if not depends_on([expression], [value]):
            continue
        remedy = "Write the expected reward with the model's parameters instead."
        if not is_affine(expression, [value]):
            raise ModelError(
                f"the reward is not linear in the outcome {rv.name!r}, so its expected value is "
                f"not its value at that outcome's mean. {remedy}"
            )
        try:
            means[value] = mean_of(_for_any_rows(rv, model))
        except NoMean as reason:
            raise ModelError(f"the reward reads {rv.name!r}, but {reason}. {remedy}") from None
    return rebuild([expression], means)[0]


def _for_any_rows(rv: Variable, model: pm.Model) -> Variable:
    """Resize an outcome so that a new dimension, which stands for the rows, sets its length."""
    shape = evaluate(model.rvs_to_values[rv]).shape[: rv.ndim - rv.owner.op.ndim_supp]
    if not shape:
        return rv  # the reader refuses it
    dim = free_name("rows", [*model.named_vars, *model.coords])
    model.add_coord(dim, length=shape[0])
    return with_size(rv, (model.dim_lengths[dim], *shape[1:]))
