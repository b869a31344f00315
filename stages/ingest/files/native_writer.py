"""Atomic writing of the native format: an uncompressed npz file, which can be read lazily."""

import os
import secrets
import stat
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from schemas.dataset import Dataset
from schemas.errors import InputError, StorageError
from stages.ingest.files.fields import FIELDS
from stages.ingest.files.lazy_matrix import iter_row_blocks

type FileProgressCallback = Callable[[int, int], None]


def check_output_path(output_path: Path, overwrite: bool) -> None:
    if output_path.suffix.lower() != ".npz":
        raise InputError(f"{output_path}: the output file name must end in .npz.")
    if output_path.exists() and not overwrite:
        raise InputError(f"{output_path} already exists. Choose another name, or add --overwrite.")


def read_embedded_option_names(path: Path) -> set[str]:
    """Return the names of the read options that `path` embeds; empty unless it is native."""
    if path.suffix.lower() == ".npz" and zipfile.is_zipfile(path):
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            if {"profiles.npy", "domain.npy"} <= set(members := archive.namelist()):
                return {"scale", "domain", *["bandwidth"] * ("resolution_m.npy" in members)}
    return set()


def write_npz(dataset: Dataset, path: Path, progress: FileProgressCallback | None = None) -> None:
    """Write `dataset` to `path` atomically, in blocks. `progress(done, total)` counts profiles."""
    dtype, shape = dataset.rows[np.arange(1)].dtype, (len(dataset), int(dataset.cell_count))
    header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    with open_atomic(path) as file, zipfile.ZipFile(file, "w") as archive:
        with archive.open("profiles.npy", "w", force_zip64=True) as member:
            npy.write_array_header_1_0(member, header)
            for block in iter_row_blocks(*shape):
                rows = dataset.rows[np.arange(block.start, block.stop)]
                member.write(rows.astype(dtype).tobytes())
                if progress:
                    progress(block.stop, len(dataset))
        for name in (*FIELDS, "resolution_m", "domain"):
            if (value := getattr(dataset, name)) is not None:
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, value, allow_pickle=False)


@contextmanager
def open_atomic(path: Path, suffix: str = "") -> Iterator[IO[bytes]]:
    """Yield a temporary file, named with `suffix`, that replaces `path` after an fsync.

    A symbolic link is followed, and the permissions of an existing file are preserved.
    """
    target = Path(os.path.realpath(path))
    temporary_path = target.parent / f".{secrets.token_hex(8)}.partial{suffix}"
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists() and not target.is_file():
            raise OSError("it is not a regular file")
        try:
            with temporary_path.open("xb") as file:
                if target.exists():
                    _copy_permissions(target, temporary_path)
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise StorageError(f"Cannot write {path}: {error.strerror or error}.") from error


def _copy_permissions(source: Path, destination: Path) -> None:
    status = source.stat()
    if hasattr(os, "chown"):
        with suppress(OSError):  # only root may set the owner
            os.chown(destination, -1, status.st_gid)
            os.chown(destination, status.st_uid, -1)
    with suppress(PermissionError):  # FAT has no mode bits
        destination.chmod(stat.S_IMODE(status.st_mode))
