"""The `FileReader` interface, and the types that a reader returns."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from numpy.typing import NDArray

from schemas.reading import ReadOptions
from stages.ingest.files.lazy_matrix import Matrix

type Column = NDArray[Any]
type Variables = dict[str, Matrix]
type FileContent = VariableSet | ParsedTable | dict[str, ParsedTable] | FrequencySweep


class FileReader(Protocol):
    """Parses one file format, and returns the file content without any inference."""

    def __call__(self, path: Path, options: ReadOptions, /) -> FileContent:
        """Return the named arrays of `path`; raise InputError if the file is malformed."""


@dataclass(frozen=True, slots=True)
class VariableSet:
    """Numeric and text arrays. A member of a struct or group is named `outer/inner`."""

    variables: Variables
    profiles_name: str | None = None
    """The variable that holds the profiles, if the format determines it."""
    is_npz: bool = False
    """Whether a variable named `profiles` is the native matrix: rows of range cells only."""
    notes: tuple[str, ...] = ()
    """What the reader skipped, for the one-line summary."""


@dataclass(frozen=True, slots=True)
class TableBlock:
    """Consecutive rows of a table, with the header or comments that precede them."""

    start: int
    """The index of the first row."""
    headings: list[str]
    comments: tuple[str, ...]
    """The comment and title lines above the header."""


@dataclass(frozen=True, slots=True)
class ParsedTable:
    """Delimited text or one worksheet. Column indices are zero-based and refer to the file."""

    headings: list[str]
    """One per column, with its unit; all empty if the table has no header."""
    line_numbers: Sequence[int]
    text_columns: dict[int, Column]
    numeric_indices: list[int]
    numbers: Column
    """Rows x `numeric_indices`."""
    blocks: tuple[TableBlock, ...] = ()
    """Empty if the format has no comments or blocks."""


@dataclass(frozen=True, slots=True)
class FrequencySweep:
    frequencies_hz: Column
    traces: dict[str, Column]
    """Complex samples by trace name."""
