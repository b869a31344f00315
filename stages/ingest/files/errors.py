"""Errors that readers and inference share."""

from collections.abc import Iterator
from contextlib import contextmanager

from schemas.errors import InputError


class NoProfilesError(InputError):
    """The file is valid but contains no profiles."""


@contextmanager
def prefix_errors(prefix: str) -> Iterator[None]:
    """Prepend `prefix` to the message of an InputError, and preserve its type."""
    try:
        yield
    except InputError as error:
        raise type(error)(f"{prefix}{error}") from error


def check_equal_lengths(lengths: list[int], noun: str) -> None:
    """Raise InputError, naming a profile as `noun`, if any of `lengths` differs from the first."""
    for number, length in enumerate(lengths, 1):
        if length != lengths[0]:
            raise InputError(
                f"{noun} {number} has {length} cells, but {noun} 1 has {lengths[0]}. "
                "Profiles must be of equal length; none is padded or truncated."
            )
