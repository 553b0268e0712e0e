"""How our numba kernels are compiled."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba

# Kernels allocate nothing, so they need no reference counting, which is slow to compile and to run.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """A compiled function that Python calls. Callers pass in every array, outputs included."""
    compiled = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # nowhere to write: compile in each process instead
        compiled.enable_caching()
    return compiled


def helper(function: Callable[..., Any]) -> Any:
    """A compiled function that only kernels call."""
    options: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}
    return numba.njit(**options)(function)
