"""Selection of the arrays of a container that need not be loaded."""

from collections.abc import Iterable

from schemas.errors import InputError
from schemas.reading import ReadOptions
from stages.ingest.files.names import select_names


def find_unselected_names(names: Iterable[str], options: ReadOptions) -> set[str]:
    """Return the `names` that are neither profiles nor `options.labels`; empty if undetermined."""
    names = list(names)
    if options.variable is None:
        return {*names} - {"profiles", options.labels} if "profiles" in names else set()
    try:
        return {*names} - {*select_names(names, options.variable, "variable"), options.labels}
    except InputError:  # inference reports it, with every name
        return set()
