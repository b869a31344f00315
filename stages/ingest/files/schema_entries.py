"""The description of schemas that `hrrp inspect` prints."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from schemas.dataset import SchemaEntry
from stages.ingest.files.content import Column
from stages.ingest.files.schema import Inferred, ProfileSchema

_MAX_ITEM_COUNT = 3
_DEFAULT_EVIDENCE = "the default; nothing states another"


def describe_schemas(
    schemas: Sequence[ProfileSchema],
    domain: str,
    scale: str,
    resolution_m: Inferred[float] | None,
    fields: dict[str, Column],
) -> tuple[SchemaEntry, ...]:
    """Return one entry per inferred property, listing the alternatives where `schemas` differ."""
    entries = [
        _make_entry("profiles", [s.source.value for s in schemas], [s.source for s in schemas]),
        _make_entry(
            "layout", [s.layout.value for s in schemas if s.layout], [s.layout for s in schemas]
        ),
        _make_entry("domain", [domain], [s.domain for s in schemas]),
        _make_entry("scale", [scale], [s.scale for s in schemas]),
    ]
    if scale == "complex":
        entries[-1] = SchemaEntry("scale", scale, "the data type")
    if resolution_m:
        entries.append(_make_entry("resolution_m", [f"{resolution_m.value:.4g}"], [resolution_m]))
    for key, column in fields.items():
        distinct = np.unique(column)
        first_values = distinct[: _MAX_ITEM_COUNT + 1].tolist()
        texts = [value if isinstance(value, str) else f"{value:.6g}" for value in first_values]
        texts = [f"{len(distinct):,} class(es)"] if key == "labels" else texts
        entries.append(_make_entry(key, texts, [s.fields.get(key) for s in schemas]))
    return tuple(entries)


def _make_entry(name: str, texts: list[str], items: Sequence[Inferred[Any] | None]) -> SchemaEntry:
    evidence = _join_distinct_texts(item.evidence for item in items if item)
    return SchemaEntry(name, _join_distinct_texts(texts), evidence or _DEFAULT_EVIDENCE)


def _join_distinct_texts(texts: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(texts))
    return ", ".join(distinct[:_MAX_ITEM_COUNT]) + ", ..." * (len(distinct) > _MAX_ITEM_COUNT)
