"""Wraps a scikit-learn estimator, so that a bandit can use it to predict each arm's reward."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor
from sklearn.pipeline import Pipeline

from bayesbandits.data.arms import Arms, read_arm_labels
from bayesbandits.data.batch import Batch
from bayesbandits.data.fields import Field
from bayesbandits.data.growth import Growth, read_new_table
from bayesbandits.data.model import ARM, OUTCOME, Model
from bayesbandits.data.schema import Schema
from bayesbandits.data.tables import as_list, is_table, read_table
from bayesbandits.data.types import Array, Columns
from bayesbandits.errors import ModelError, listing, require_count, sign_of, warn

# Settings that weight the classes, in scikit-learn, XGBoost and LightGBM, and their neutral values.
_UNWEIGHTED = {"class_weight": None, "scale_pos_weight": 1, "is_unbalance": False}


class EstimatorModel:
    """A scikit-learn regressor, classifier or Pipeline as the reward model, for the bootstrap.

    The estimator is cloned, and never modified. The outcome is named "reward". Class weights are
    ignored, with a warning, as they would distort each arm's chances.

    Parameters
    ----------
    estimator : sklearn.base.BaseEstimator
        It sees the arm's features and then the context, side by side. A Pipeline gets them as a
        DataFrame if each is a single number.
    arms : int, list of labels, DataFrame or dict of columns
        With labels, or their number, each arm gets its own copy of the estimator. With a table of
        numeric features, the arms share one estimator.
    context : dict, optional
        An example context, which gives the names and shapes of its numeric inputs.
    outcomes : sequence of float, optional
        A classifier's classes, which are also their rewards; the default is (0, 1). For a
        regressor, the lowest and highest plausible reward; the default is twice the range seen.
        Each fit gets one made-up row for each of these, so that no arm is written off early.
    warmup : int, default 10
        The number of rows that an estimator needs before it is fitted. Until then, arms are
        compared without the context.
    minimize : bool, default False
        Seek the lowest value.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> import bayesbandits as bb
    >>> model = bb.EstimatorModel(LogisticRegression(), ["A", "B"], context={"x": [0.0, 0.0]})
    >>> bandit = bb.Bandit(model, seed=0)
    >>> bandit.update(bandit.select({"x": [0.3, 1.2]}), 1)
    >>> bandit.engine.name
    'bootstrap'
    """

    def __init__(
        self,
        estimator: Any,
        arms: Any,
        context: Mapping[str, Any] | None = None,
        *,
        outcomes: Sequence[float] | None = None,
        warmup: int = 10,
        minimize: bool = False,
    ) -> None:
        require_count("warmup", warmup)
        self._sign = sign_of(minimize)
        self._model = Estimator(estimator, arms, context, outcomes, warmup)

    def __repr__(self) -> str:
        model = self._model
        return (
            f"EstimatorModel\n  estimator: {model.estimator!r}, "
            f"{'one for each arm' if model.per_arm else 'shared by the arms'}\n"
            f"  arms:      {listing(model.arms.labels)}\n"
            f"  features:  {listing(model.feature_names)}"
        )


class Estimator(Model):
    """A clone of the user's estimator, with its arms, inputs and outcomes.

    The bandit and its bootstrap engine read this object in place of a PyMC model.
    """

    kind = "an estimator"
    has_posterior = True

    def __init__(self, estimator: Any, arms: Any, context: Any, outcomes: Any, warmup: int) -> None:
        known = isinstance(estimator, BaseEstimator)
        if not known or not (is_classifier(estimator) or is_regressor(estimator)):
            raise ModelError(f"expected a scikit-learn regressor or classifier, not {estimator!r}")
        if not isinstance(context, Mapping | None):
            raise ValueError('context must be an example, such as {"x": [0.0, 0.0]}')
        self.estimator, self.warmup = clone(estimator), warmup
        self.classifies = is_classifier(estimator)
        self.unweighted = _without_class_weights(estimator)
        self.online = _learns_online(estimator)
        self.outcomes = self._read_outcomes(outcomes)
        if self.classifies and np.array_equal(self.outcomes, [0, 1]):  # type: ignore[arg-type]
            self.binary_outcomes = [OUTCOME]
        self.per_arm = not is_table(arms)
        if self.per_arm:
            labels = read_arm_labels(arms)
            inputs = {ARM: Field(ARM, dtype="int64", whole=True, length=len(labels))}
        else:
            columns = read_table(arms, "arms")[0].items()
            inputs = {name: Field(name, np.shape(as_list(c)[:1])[1:]) for name, c in columns}
        for name, example in (context or {}).items():
            if name in inputs or name == OUTCOME:
                raise ValueError(
                    f"{name!r} is taken by the arms or the outcome, and cannot name a part of the "
                    "context. Rename it."
                )
            inputs[name] = Field(name, np.shape(example))
            inputs[name].one(example)
        reads = tuple(inputs)
        self.schema = Schema(inputs, {OUTCOME: Field(OUTCOME)}, {}, {}, reads, {OUTCOME: reads})
        self.feature_names = list(reads[self.per_arm :])
        if self.per_arm:
            self.arms = Arms(labels, {ARM: np.arange(len(labels))})
        else:
            self.arms = Arms.declared(arms, self.schema)

    def _read_outcomes(self, outcomes: Any) -> Array | None:
        if outcomes is None:
            return np.array([0.0, 1.0]) if self.classifies else None
        listed = as_list(outcomes) if np.iterable(outcomes) else [outcomes]
        values = np.unique(Field("outcomes").many(listed, range(len(listed))))
        if len(values) < 2 or (len(values) > 2 and not self.classifies):
            wanted = "at least two classes" if self.classifies else "a low and a high reward"
            raise ValueError(f"outcomes must list {wanted}, not {outcomes!r}")
        return values

    def read_growth(self, arms: Any, coords: dict[str, Any], data: dict[str, Any]) -> Growth:
        if self.per_arm or coords or data:
            return super().read_growth(arms, coords, data)
        return read_new_table(arms, self.arms, self.schema)

    def outline(self) -> dict[str, Any]:
        steps = self.estimator.steps if isinstance(self.estimator, Pipeline) else []
        parts = [step for _, step in steps] or [self.estimator]
        return {
            "the estimator": ", ".join(type(part).__name__ for part in parts),
            "the estimator's outcomes": None if self.outcomes is None else self.outcomes.tolist(),
        }

    def digest(self) -> str:
        settings = sorted(self.estimator.get_params().items())
        return re.sub(r" at 0x\w+", "", f"{settings}{self.warmup}")  # addresses vary by process

    def matrix(self, columns: Columns, n: int) -> Array:
        parts = [columns[name].reshape(n, -1) for name in self.feature_names]
        return np.hstack(parts or [np.zeros((n, 1))], dtype=float)

    def as_input(self, matrix: Array) -> Any:
        scalars = self.feature_names and not any(
            self.schema.inputs[n].shape for n in self.feature_names
        )
        named = scalars and isinstance(self.estimator, Pipeline)
        return pd.DataFrame(matrix, columns=self.feature_names) if named else matrix

    def impossible_rows(self, batch: Batch) -> Array:
        if not self.classifies:
            return super().impossible_rows(batch)
        return np.flatnonzero(~np.isin(batch.columns[OUTCOME], np.asarray(self.outcomes)))

    def support(self, outcome: str) -> str:
        return f"the classifier's outcomes, {listing(np.asarray(self.outcomes).tolist())}"


def _without_class_weights(estimator: Any) -> dict[str, Any]:
    """Return the settings that undo any class weights, also inside a Pipeline or an ensemble."""
    settings = {}
    for name, value in estimator.get_params().items():
        own = name.rpartition("__")[2]
        if own in _UNWEIGHTED and value not in (None, _UNWEIGHTED[own]):
            settings[name] = _UNWEIGHTED[own]
    if settings:
        warn(
            f"the estimator's {listing(settings)} is ignored. Weighted classes distort the chances "
            "that arms are compared by. To value one class above another, use outcomes=.",
            UserWarning,
        )
    return settings


def _learns_online(estimator: Any) -> bool:
    """Tell whether the estimator has a `partial_fit` that works, by trying it on a clone.

    Some settings, such as early stopping, make an estimator refuse its own `partial_fit`.
    """
    if not hasattr(estimator, "partial_fit"):
        return False
    classes = {"classes": [0, 1]} if is_classifier(estimator) else {}
    try:
        clone(estimator).partial_fit(np.eye(2), [0, 1], **classes)
    except ValueError:
        return False
    return True
