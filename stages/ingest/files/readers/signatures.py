"""Detection of files whose content does not match their data file extension."""

from pathlib import Path

from schemas.errors import InputError

_MAX_LFS_POINTER_BYTES = 1024
_LFS_PREFIX = b"version https://git-lfs.github.com/spec/"
_SAVE_AS_MAT = "not a MAT file. In Octave, load it and save it with `save -v7`."
_MESSAGES = {
    (b"# Created by Octave", b"# name: "): f"the file is in Octave text format, {_SAVE_AS_MAT}",
    (b"Octave-1-",): f"the file is in Octave binary format, {_SAVE_AS_MAT}",
    (b"\x1f\x8b",): f"the file is compressed with gzip, {_SAVE_AS_MAT}",
}


def check_lfs_pointer(path: Path, size_bytes: int) -> None:
    if size_bytes < _MAX_LFS_POINTER_BYTES and path.read_bytes().startswith(_LFS_PREFIX):
        raise InputError(
            "the file is a Git LFS pointer, not the data. Run `git lfs pull` in its repository."
        )


def check_octave_format(header: bytes) -> None:
    """Raise InputError if `header` starts a file that Octave saved in one of its own formats."""
    for prefixes, message in _MESSAGES.items():
        if header.startswith(prefixes):
            raise InputError(message)
