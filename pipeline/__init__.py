"""The public API. Its names are imported on first use, so that the command starts quickly."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pipeline.public import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if find_spec(f"pipeline.{name}"):  # `from pipeline import module` calls this first
            raise AttributeError(name)
        return getattr(import_module("pipeline.public"), name)

    def __dir__() -> list[str]:
        return __getattr__("__all__")
