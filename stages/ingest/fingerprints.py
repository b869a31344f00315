"""Recomputation of a data set's fingerprint after a Python caller has modified its content."""

from dataclasses import fields, replace

import numpy as np
import xxhash

from schemas.dataset import Dataset, Rows
from stages.ingest.files.assembly import compute_fingerprint
from stages.ingest.files.fields import FIELDS
from stages.ingest.files.profile_matrix import ProfileMatrix, hash_rows
from stages.ingest.randomness import RowGenerator
from stages.ingest.simulator.radar import Sweeps
from stages.views import SelectedRows, TransformedRows, compute_digest


def attach_checksum(dataset: Dataset) -> Dataset:
    """Record that `dataset.fingerprint` describes the current content."""
    return replace(dataset, checksum=_compute_checksum(dataset, _hash_content(dataset.rows)))


def refresh_fingerprint(dataset: Dataset) -> Dataset:
    """Return `dataset` if it is unchanged since loading, else a copy with a new fingerprint."""
    content_hash = _hash_content(dataset.rows)
    if dataset.checksum == _compute_checksum(dataset, content_hash):
        return dataset
    columns = {
        name: np.asarray(column)
        for name in FIELDS
        if (column := getattr(dataset, name)) is not None
    }
    fingerprint = compute_fingerprint(
        content_hash, dataset.rows.shape, dataset.domain, dataset.resolution_m, columns
    )
    return replace(dataset, fingerprint=fingerprint, **columns)  # type: ignore[arg-type]


def _compute_checksum(dataset: Dataset, content_hash: bytes) -> str:
    return compute_digest(
        dataset.fingerprint,
        content_hash.hex(),
        str(dataset.rows.shape),
        dataset.domain,
        dataset.resolution_m,
        *(_hash_value(getattr(dataset, name)) for name in FIELDS),
    )


def _hash_content(rows: Rows) -> bytes:
    """Hash the inputs that determine `rows`, without reading files or simulating sweeps."""
    match rows:
        case ProfileMatrix():
            return rows.content_hash
        case TransformedRows():
            return _hash_content(rows.source) + f"{rows.source.shape} {rows.step}".encode()
        case SelectedRows():
            return _hash_content(rows.source) + _hash_value(rows.indices).encode()
        case Sweeps():
            hashes = [_hash_value(getattr(rows, field.name)) for field in fields(rows)]
            return compute_digest(*hashes).encode()
    return hash_rows(rows)


def _hash_value(value: object) -> str:
    if isinstance(value, RowGenerator):  # this text is part of stored fingerprints
        return compute_digest(f"RowRandom(name={value.name!a})")
    if isinstance(value, np.ndarray):
        if not value.dtype.hasobject:
            return f"{value.dtype} {xxhash.xxh3_128_hexdigest(value.tobytes())}"
        value = value.tolist()
    return compute_digest(ascii(value))
