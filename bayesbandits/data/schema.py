"""A model's inputs and outcomes, and which of them the reward and each likelihood read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bayesbandits.data.conversion import Conversion
from bayesbandits.data.fields import Field
from bayesbandits.data.tables import row_name
from bayesbandits.data.types import Array
from bayesbandits.errors import listing


@dataclass(frozen=True)
class Schema:
    inputs: Mapping[str, Field]
    outcomes: Mapping[str, Field]
    aliases: Mapping[str, str]  # maps the name of a pm.Data given as `observed=` to its outcome
    constants: Mapping[str, Array]
    reward_reads: tuple[str, ...]
    outcome_reads: Mapping[str, tuple[str, ...]]  # inputs and other outcomes
    conversions: Sequence[Conversion] = ()
    # With lags, the values from earlier periods that the likelihoods read. The history supplies
    # them.
    earlier: Mapping[str, Field] = field(default_factory=dict)

    @cached_property
    def fields(self) -> dict[str, Field]:
        return {**self.inputs, **self.outcomes, **self.earlier}

    @cached_property
    def lagged(self) -> list[str]:
        """The names of the inputs whose values in earlier periods the model reads, by `lags=`."""
        return [own.earlier_of for own in self.earlier.values()]

    @cached_property
    def lone_outcome(self) -> tuple[Field, frozenset[str]] | None:
        """The only outcome's field, and the names that its likelihood reads.

        It is None if the model has several outcomes, or if `observed=` transforms the data.
        """
        (name, own), *others = self.outcomes.items()
        return None if others or self.conversions else (own, frozenset(self.outcome_reads[name]))

    @cached_property
    def raw_outcomes(self) -> set[str]:
        """The names of raw values that the model uses only to compute an outcome."""
        return {name for c in self.conversions for name in c.fields} - self.fields.keys()

    def input(self, name: Any, where: str, remedy: str = "") -> Field:
        """Look up an input that the user named in `where`."""
        if name in self.inputs:
            return self.inputs[name]
        if name in self.constants:
            what = (
                "a constant of the model: its first axis does not reach the rows of an outcome "
                "or of the reward"
            )
        elif name in self.outcomes or name in self.aliases or name in self.raw_outcomes:
            what = "an outcome, which is known only afterwards"
        else:
            what = "not an input of the model"
        raise ValueError(
            f"{name!r} in {where} is {what}. The inputs, each a pm.Data with one entry per row, "
            f"are: {listing(self.inputs)}{remedy}"
        )

    def how_to_give(self, name: str) -> str:
        """Tell the user how to add an input that a context lacks."""
        advice = f"Pass context={{{name!r}: ...}}"
        has_gaps = name in self.inputs and self.inputs[name].gap is not None
        return f"{advice}, with None for a missing value" if has_gaps else advice

    def read_columns(
        self, given: Mapping[Any, Any], rows: Sequence[Any], besides: Collection[Any] = ()
    ) -> dict[Any, Any]:
        """Return a table's columns, with each outcome under the model's name and on its scale.

        A column that is named after a constant of the model must equal that constant, unless it is
        in `besides`. Other columns pass unchecked.
        """
        for name in self.constants:
            if name in given and name not in besides:
                self.check_constant(name, given[name], rows)
        given = self.resolve_aliases(given)
        for conversion in self.conversions:
            name = conversion.outcome
            if name not in given:
                if not given.keys().isdisjoint(conversion.own):
                    given[name] = conversion.apply(given, rows)
            elif conversion.function and given.keys() >= conversion.fields.keys():
                stated = self.outcomes[name].many_with_gaps(given[name], rows)
                converted = conversion.apply(given, rows)
                conversion.compare(stated, converted)
                given[name] = np.where(np.isnan(stated), converted, stated)
        return given

    def check_constant(self, name: str, column: Any, rows: Sequence[Any]) -> None:
        """Refuse a column that disagrees with a constant of the model, as it would be ignored."""
        value = self.constants[name]
        try:
            cells = Field(name, value.shape).many_with_gaps(column, rows)
        except ValueError:
            problem = f"the column {name!r} does not hold the model's value of {name!r}"
        else:
            differs = ~np.isclose(cells, value, rtol=1e-6, atol=0) & ~np.isnan(cells)
            if not differs.any():
                return
            row, *entry = np.argwhere(differs)[0].tolist()
            problem = (
                f"{name!r} in {row_name(rows, row)} has {cells[row, *entry]:.7g} where the model "
                f"has {value[*entry]:.7g}"
            )
        raise ValueError(
            f"{problem}, and the model holds that fixed for all rows. If it varies by row, make it "
            f"a pm.Data with the rows on its first axis, as in pm.Data({name!r}, [1.0]). If the "
            "model's value is right, drop the column."
        )

    def resolve_aliases(self, values: Mapping[Any, Any]) -> dict[Any, Any]:
        """Rename each outcome that is given under the name of its pm.Data."""
        for alias, name in self.aliases.items():
            if alias in values and name in values:
                raise ValueError(f"{alias!r} and {name!r} are the same outcome; give one of them")
        return {self.aliases.get(name, name): value for name, value in values.items()}
