"""The result of inference: how the arrays of one file, variable or sheet are to be read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from schemas.errors import InputError
from schemas.reading import Domain, Layout, Scale
from stages.ingest.files.axes import MIN_FREQUENCY_HZ, compute_resolution_m, compute_step
from stages.ingest.files.content import Column
from stages.ingest.files.lazy_matrix import Matrix


@dataclass(frozen=True, slots=True, eq=False)
class Inferred[T]:
    value: T
    evidence: str
    """What determines `value`, as a noun phrase: `--scale`, `the heading 'S21 (dB)'`."""


@dataclass(frozen=True, slots=True, eq=False, kw_only=True)
class ProfileSchema:
    """How to read one profile matrix. An attribute is None if no content or option sets it."""

    values: Matrix
    """The unconverted profiles: a matrix in the file's orientation, without other columns."""
    source: Inferred[str]
    """Which array `values` is, such as `variable 'hrrp'` or `trace S21`."""
    layout: Inferred[Layout] | None = None
    domain: Inferred[Domain] | None = None
    scale: Inferred[Scale] | None = None
    resolution_m: Inferred[float] | None = None
    fields: Mapping[str, Inferred[Column]] = field(default_factory=dict)
    """Labels and metadata, keyed as in `Dataset`: one entry per profile, or one for all."""
    notes: tuple[str, ...] = ()
    """For the one-line summary: what was selected, and what was not used."""
    headings: Sequence[str] = ()
    line_numbers: Sequence[int] = ()
    first_column_number: int = 1
    unnamed_label_position: str = ""
    """The --labels value of the unnamed integer column from which the labels were inferred."""
    label_candidates: tuple[str, ...] = ()
    """Variables or columns that are not used, and have one integer per profile."""
    is_native: bool = False
    """The product wrote the file, so its values need no check for another domain or scale."""
    origin: str = ""

    @property
    def is_transposed(self) -> bool:
        return self.layout is not None and self.layout.value == "columns"

    @property
    def profiles(self) -> Matrix:
        return self.values.T if self.is_transposed else self.values

    def format_location(self, index: int, cell: int | None = None) -> str:
        """Return the position of profile `index` in the file, counting from 1."""
        numbers = self.line_numbers
        if self.is_transposed:
            row = f"row {numbers[cell]}, " if numbers and cell is not None else ""
            return f"{self.origin}: {row}column {index + self.first_column_number}"
        return f"{self.origin}: row {numbers[index] if numbers else index + 1}"

    def with_notes(self, *notes: str) -> ProfileSchema:
        return replace(self, notes=self.notes + notes) if notes else self

    def with_fields(self, fields: Mapping[str, Inferred[Column]]) -> ProfileSchema:
        return replace(self, fields={**self.fields, **fields}) if fields else self

    def with_labels(self, labels: Column, evidence: str) -> ProfileSchema:
        fields = {**self.fields, "labels": Inferred(labels, evidence)}
        return replace(self, fields=fields, notes=(*self.notes, f"labels from {evidence}"))

    def with_frequency_axis(self, frequencies_hz: Column, evidence: str) -> ProfileSchema:
        """Return a frequency-domain copy, with resolution from the `frequencies_hz` bandwidth."""
        step = compute_step(frequencies_hz)
        if step is None or step < 0:
            raise InputError(
                "the frequencies do not increase in even steps, which the IDFT needs. "
                "Export a linear sweep with no missing point."
            )
        schema = replace(self, domain=Inferred("frequency", evidence))
        if frequencies_hz.max() < MIN_FREQUENCY_HZ:
            return schema.with_notes("frequencies in an unknown unit (--bandwidth gives metres)")
        resolution_m = compute_resolution_m(frequencies_hz.size * step)
        return replace(schema, resolution_m=Inferred(resolution_m, evidence))

    def with_range_axis(self, ranges_m: Column, evidence: str) -> ProfileSchema:
        """Return a range-domain copy. A step of 1 in `ranges_m` means cell indices, not metres."""
        if (step := compute_step(ranges_m)) is None:
            return self
        resolution_m = self.resolution_m if step == 1 else Inferred(abs(step), evidence)
        return replace(self, domain=Inferred("range", evidence), resolution_m=resolution_m)
