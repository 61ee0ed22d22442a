"""Type names shared across the package."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy.typing as npt

type Array = npt.NDArray[Any]
type Label = Hashable
# One array per free variable, on its natural scale. Several draws share a leading axis.
type Theta = Sequence[Array]
# Checked values by input or outcome name: one row, or columns of rows.
type Row = dict[str, Any]
type Columns = Mapping[str, Array]
