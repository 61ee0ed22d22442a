"""A private copy of the user's model, which is resized and read again to add labels or arms."""

from collections.abc import Collection, Sequence
from typing import Any

import cloudpickle
import numpy as np
import pymc as pm

from bayesbandits.data.coords import coords_along, in_order
from bayesbandits.data.fields import Field
from bayesbandits.data.growth import continued
from bayesbandits.data.tables import as_list
from bayesbandits.data.types import Array
from bayesbandits.errors import ModelError, listing
from bayesbandits.model.graph import ModelGraph
from bayesbandits.model.reading.reader import read_model


class SourceModel:
    """A pickled copy of the user's model, kept in memory so that it can be resized later.

    It is pickled because `clone_model` would share the user's arrays.
    """

    def __init__(self, model: pm.Model, lags: int) -> None:
        self.lags = lags
        self._copy: bytes | Exception
        try:
            self._copy = cloudpickle.dumps(model)
        except Exception as error:  # a model that cannot be copied is still fine until it grows
            self._copy = error.with_traceback(None)

    def copy(self) -> pm.Model:
        if isinstance(self._copy, Exception):
            raise ModelError(
                f"the model could not be copied ({self._copy}), so it cannot grow. Build the "
                "larger model, and pass it to set_model()."
            )
        return cloudpickle.loads(self._copy)

    def whole_coords(self, coords: dict[str, Any]) -> dict[str, list[Any]]:
        """Return each dimension's full list of labels, the old ones and then the new.

        `coords` may give only the new labels, or all of them.
        """
        known = self.copy().coords if coords else {}
        whole = {}
        for dim, given in coords.items():
            if known.get(dim) is None:
                labelled = [name for name, labels in known.items() if labels is not None]
                raise ValueError(f"{dim!r} is not one of the model's coords: {listing(labelled)}")
            if isinstance(given, str) or not np.iterable(given):
                raise ValueError(f"the coords of {dim!r} must be a list, not {given!r}")
            old, new = [_plain(label) for label in known[dim]], list(map(_plain, as_list(given)))
            whole[dim] = new if new[: len(old)] == old else old + new
            if len(set(whole[dim])) < len(whole[dim]):
                raise ValueError(
                    f"the coords of {dim!r} must keep {listing(old)} first, and add others"
                )
        return whole

    def whole_data(
        self, graph: ModelGraph, coords: dict[str, list[Any]], data: dict[str, Any]
    ) -> dict[str, Array]:
        """Return the full array of each constant in `data`, the old entries and then the new.

        `data` may give only the new entries, or all of them.
        """
        model = self.copy() if coords or data else None
        whole = {}
        unknown = [name for name in data if name not in graph.constants]
        if unknown:
            raise ValueError(
                f"{listing(unknown)} in data is not among the model's constants: "
                f"{listing(graph.constants)}"
            )
        for name in graph.constants if model else ():
            old, dims = model[name].get_value(), graph.dims.get(name, ())  # type: ignore[index]
            shape = [len(coords[d]) if d in coords else n for d, n in zip(dims, old.shape)]  # noqa: B905
            if name in data:
                given = _in_order(name, data[name], dims, {**graph.coords, **coords})
                whole[name] = _extended(name, old, given, tuple(shape) if dims else None)
            elif dims and tuple(shape) != old.shape:
                raise ValueError(
                    f"the constant {name!r} must grow too: pass data={{{name!r}: ...}}"
                )
        return whole

    def resized(
        self,
        reward: str | None,
        coords: dict[str, list[Any]],
        data: dict[str, Array],
        inputs: Collection[str],
    ) -> tuple["SourceModel", ModelGraph]:
        model = self.copy()
        try:
            for dim, labels in coords.items():
                # This fails only for coords from a file that was saved with another model.
                own = model.coords[dim]
                if labels[: len(own)] != list(map(_plain, own)):
                    raise ValueError(f"the coords of {dim!r} differ")
                model.set_dim(dim, len(labels), labels)
            for name, values in data.items():
                model[name].set_value(continued(model[name].get_value(), values))
            return SourceModel(model, self.lags), read_model(model, reward, inputs, self.lags)
        except (ValueError, TypeError, AssertionError) as error:
            raise cannot_grow(error) from error


def cannot_grow(error: Exception) -> ModelError:
    return ModelError(
        "the model does not fit together at the new size. Give each variable that grows dims=, "
        f"and keep each array with an entry per arm in a pm.Data with dims=. PyMC said: {error}"
    )


def _plain(label: Any) -> Any:
    return as_list(label[None])[0] if isinstance(label, np.generic) else label


def _in_order(name: str, given: Any, dims: Sequence[Any], coords: dict[str, Any]) -> Any:
    """Reorder a constant's labelled entries to match the coords.

    The entries may be for all the coords, or only for the newest.
    """
    sizes = np.shape(given)
    last = {dim: coords.get(dim, ())[-n:] for dim, n in zip(dims, sizes, strict=False)}
    return in_order(given, coords_along(dims, last, sizes), f"{name!r} in data")


def _extended(name: str, old: Array, given: Any, shape: tuple[int, ...] | None) -> Array:
    new = np.asarray(given)
    if new.dtype == object:  # such as Decimals
        new = Field(name, new.shape).one(new)
    if new.dtype.kind not in "biuf" or new.ndim != old.ndim or not np.isfinite(new).all():
        raise ValueError(f"{name!r} in data must be finite numbers with {old.ndim} axes")
    if old.dtype.kind != "f" and (new.astype(old.dtype) != new).any():
        raise ValueError(
            f"{name!r} was declared as {old.dtype}, which cannot hold the new values. Declare it "
            "as floats."
        )
    growing = [axis for axis, n in enumerate(shape or ()) if n != old.shape[axis]]
    if len(growing) == 1 and new.shape != shape:
        others = np.delete(new.shape, growing).tolist() == np.delete(old.shape, growing).tolist()
        new = np.concatenate([old, new], growing[0]) if others else new
    if shape and new.shape != shape:
        raise ValueError(
            f"{name!r} in data would have shape {new.shape}, but its dims need {shape}"
        )
    if not np.array_equal(new[tuple(map(slice, old.shape))], old):
        raise ValueError(f"{name!r} in data must start with its old values, and add to them")
    return new.astype(old.dtype)
