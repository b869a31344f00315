"""Options for reading ambiguous data files."""

from typing import Literal

from pydantic import Field

from schemas.settings import FrozenModel

Window = Literal["none", "hann", "hamming", "blackman", "taylor"]
Layout = Literal["rows", "columns"]
Scale = Literal["amplitude", "power", "db", "signed"]
Domain = Literal["range", "frequency"]


class ReadOptions(FrozenModel):
    """An option that is None is inferred from the file; an ambiguous file is rejected."""

    variable: str | None = Field(
        None, description="The variable or sheet that holds the profiles; A,B or * for several."
    )
    labels: str | None = Field(
        None,
        description="Source of class labels: a variable, a column's name or number, "
        "FILE or FILE:HEADING, or first, last, folder, filename, none.",
    )
    layout: Layout | None = Field(None, description="Whether each profile is a row or a column.")
    data_columns: str | None = Field(
        None,
        pattern=r"^[0-9]{1,9}:[0-9]{1,9}$",
        description="FIRST:LAST, from 1: the columns that hold profiles, not angles or times.",
    )
    channel: str | None = Field(
        None,
        description="The trace of a sweep (S21; * for all; iq for two unnamed columns of real "
        "and imaginary parts), or channel of a 3-D array (1, 2, iq).",
    )
    encoding: str | None = Field(None, description="The encoding of text files, such as cp1251.")
    scale: Scale | None = Field(None, description="The scale of real values.")
    domain: Domain | None = Field(
        None, description="frequency: the rows are sweeps, to which the IDFT is applied."
    )
    bandwidth: float | None = Field(None, gt=0, description="In Hz; gives ranges in metres.")
    window: Window = Field("none", description="Taper applied before the IDFT.")
    zero_pad: int = Field(1, ge=1, le=64, description="Lengthen the IDFT by this factor.")


class SharedReadOptions(ReadOptions):
    """Options that were given once for two data sets, such as queries and supports."""

    optional_names: frozenset[str] = frozenset()
    """Of variable, labels, layout, data_columns and channel: those to use only where they fit."""
    expected_cell_count: int | None = None
    """Of the other data set. An optional `labels` takes no column from rows of this length."""
