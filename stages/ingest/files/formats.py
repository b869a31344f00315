"""The registry of file formats. A reader and its library are imported on first use."""

import pkgutil
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

from schemas.errors import InputError, StorageError
from schemas.reading import ReadOptions
from stages.ingest.files.content import FileContent, FileReader
from stages.ingest.files.lazy_matrix import get_file_version
from stages.ingest.files.readers.signatures import check_lfs_pointer

TABLE_FORMATS = ("CSV", "TSV", "spreadsheet")
SUPPORTED_FORMATS = "mat, h5, npy, npz, csv, tsv, txt, xlsx, jsonl and Touchstone (s1p, s2p, ...)"

# Format name: (`FileReader` in `readers`, pattern of the file extension).
_READERS = {
    "MAT": ("mat:read_mat", r"mat"),
    "HDF5": ("hdf5:read_hdf5", r"h5|hdf5?|he5"),
    "npy": ("numpy_files:read_npy", r"npy"),
    "npz": ("numpy_files:read_npz", r"npz"),
    "CSV": ("delimited:read_delimited_file", r"csv"),
    "TSV": ("delimited:read_delimited_file", r"tsv|tab"),
    "text": ("delimited:read_delimited_file", r"txt|dat"),
    "spreadsheet": ("spreadsheet:read_spreadsheet", r"xls[xmb]?|ods"),
    "Touchstone": ("touchstone:read_touchstone", r"s[1-9]\d?p|ts"),
    "FEKO": ("feko:read_feko", r"ffe"),
    "recording": ("recording:read_recording", r"jsonl|ndjson"),
}


def get_format(path: Path) -> str | None:
    return _match_extension(path.name.rpartition(".")[2].lower())


@cache
def _match_extension(extension: str) -> str | None:
    return next((name for name, row in _READERS.items() if re.fullmatch(row[1], extension)), None)


@cache
def _import_reader(format_name: str) -> FileReader:
    return pkgutil.resolve_name(f"{__package__}.readers.{_READERS[format_name][0]}")  # type: ignore[no-any-return]


def read_content(path: Path, options: ReadOptions) -> FileContent:
    """Parse `path` with the reader of its format. Call only within `translate_read_errors`."""
    if (format_name := get_format(path)) is None:
        raise InputError(
            f"unsupported extension; pickles are never loaded. Use {SUPPORTED_FORMATS}."
        )
    return _import_reader(format_name)(path, options)


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Raise InputError, prefixed with `path`, if the file is invalid or changes in the block."""
    try:
        status = path.stat()
        if status.st_size == 0:
            raise InputError("the file is empty. Export the data again.")
        check_lfs_pointer(path, status.st_size)
        yield
        if get_file_version(path.stat()) != get_file_version(status):
            raise InputError("the file was modified while it was being read. Run again.")
    except InputError as error:
        raise type(error)(f"{path}: {error}") from error
    except StorageError, ImportError:
        raise
    except (PermissionError, FileNotFoundError) as error:
        raise InputError(f"{path}: {error.strerror}.") from error
    except Exception as error:  # format libraries raise arbitrary types on corrupt input
        cause = str(error)[:200] or type(error).__name__
        raise InputError(
            f"{path}: cannot be read as {get_format(path) or 'text'} ({cause}). "
            "The file may be truncated or have the wrong extension."
        ) from error
