"""Calls async functions from synchronous code, even if its thread has a running event loop."""

import sys
from collections.abc import Awaitable, Callable
from functools import partial, wraps

from anyio.from_thread import start_blocking_portal

LOOP_OPTIONS = {"use_uvloop": sys.platform != "win32"}


def make_blocking[**P, T](function: Callable[P, Awaitable[T]]) -> Callable[P, T]:
    """Wrap `function` to run on an event loop in a new thread. SIGINT cancels and awaits it."""

    @wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> T:
        with start_blocking_portal(backend_options=LOOP_OPTIONS) as portal:
            return portal.call(partial(function, *args, **kwargs))

    call_function.__name__ = call_function.__qualname__ = function.__name__.removesuffix("_async")
    return call_function
