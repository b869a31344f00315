"""Size limits, which are checked against declared sizes before memory is allocated."""

from schemas.errors import InputError

GIB = 2**30
MAX_LAZY_BYTES = 128 * GIB  # an array that stays on disk
MAX_LOADED_BYTES = 8 * GIB  # an array that is loaded or decompressed in full
MAX_TABLE_BYTES = 2 * GIB
MAX_CELL_COUNT = 2**20
MAX_PROFILE_COUNT = 2**25
MAX_NESTING_DEPTH = 16
MAX_EDGE_COLUMNS = 6  # unnamed metadata columns on either side of the range cells


def check_size(object_name: str, size_bytes: int, max_bytes: int) -> None:
    if size_bytes > max_bytes:
        raise InputError(
            f"{object_name} has a declared size of {size_bytes / GIB:,.1f} GiB; the size limit is "
            f"{max_bytes // GIB} GiB. If the file is not corrupt, split it into several files."
        )


def check_nesting_depth(depth: int) -> None:
    if depth > MAX_NESTING_DEPTH:
        raise InputError(
            f"variables are nested over {MAX_NESTING_DEPTH} levels deep. Flatten them."
        )
