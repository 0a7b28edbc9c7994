"""Lazy compilation with fixed signatures, and a disk cache that may be missing or damaged."""

import contextlib
import logging
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar, cast, get_args, get_origin, get_type_hints

import numba
import numpy as np
import xxhash
from numba import types

Function = TypeVar("Function", bound=Callable[..., Any])


def _reads(dtype: Any, ndim: int) -> Any:
    # Writable arrays convert to this type, so both kinds share one compiled version.
    return types.Array(dtype, ndim, "C", readonly=True)


Floats = Annotated[np.ndarray, _reads(types.float32, 1)]
Matrix = Annotated[np.ndarray, _reads(types.float32, 2)]
Flags = Annotated[np.ndarray, _reads(types.bool_, 1)]
Ints = Annotated[np.ndarray, _reads(types.int64, 1)]
IntMatrix = Annotated[np.ndarray, _reads(types.int64, 2)]
Int32s = Annotated[np.ndarray, _reads(types.int32, 1)]
FloatsOut = Annotated[np.ndarray, types.float32[::1]]
MatrixOut = Annotated[np.ndarray, types.float32[:, ::1]]
CubeOut = Annotated[np.ndarray, types.float32[:, :, ::1]]
FlagsOut = Annotated[np.ndarray, types.bool_[::1]]
IntsOut = Annotated[np.ndarray, types.int64[::1]]
IntMatrixOut = Annotated[np.ndarray, types.int64[:, ::1]]
IntCubeOut = Annotated[np.ndarray, types.int64[:, :, ::1]]
Int32sOut = Annotated[np.ndarray, types.int32[::1]]
Int32MatrixOut = Annotated[np.ndarray, types.int32[:, ::1]]
DoublesOut = Annotated[np.ndarray, types.float64[::1]]
Codes = Annotated[np.ndarray, types.int8[:, ::1]]

_SCALARS = {int: types.int64, float: types.float32, np.float32: types.float32, bool: types.boolean}
# Without reference counting, passing an array to a helper costs no atomic operation.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}
# Lets sums and maxima vectorise. Infinities stay meaningful; NaN is ruled out at the edge.
_REORDER = {"reassoc", "contract", "nnan", "nsz"}
_compiling = threading.RLock()  # a signal handler may need a kernel too
CHECK_ALL_TYPES = False  # the tests turn this on


def _numba_type(hint: Any) -> Any:
    if get_origin(hint) is Annotated:
        return get_args(hint)[1]
    if hint in _SCALARS:
        return _SCALARS[hint]
    return types.BaseTuple.from_types(_numba_types(hint), hint)


def _numba_types(annotated: Any) -> tuple[Any, ...]:
    hints = get_type_hints(annotated, include_extras=True)
    return tuple(_numba_type(hint) for name, hint in hints.items() if name != "return")


@cache
def _sources_digest() -> str:
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return xxhash.xxh3_64_hexdigest(b"".join(source.read_bytes() for source in sources))


class Kernel:
    """A function compiled on its first call, for exactly the types in its annotations."""

    def __init__(self, function: Callable[..., Any], checked: bool) -> None:
        self._function, self._checked = function, checked
        # numba's cache is keyed on the name and one file, yet a kernel inlines other files too.
        function.__qualname__ += f"_{_sources_digest()}"
        self._dispatcher: Any = None
        self._entry: Any = None

    def __call__(self, *arguments: Any) -> Any:
        if self._entry is None:
            self._entry = self.compile()
            if not (self._checked or CHECK_ALL_TYPES):
                (compiled,) = self._entry.overloads.values()
                self._entry = compiled.entry_point
        return self._entry(*arguments)

    def compile(self) -> Any:
        with _compiling:
            if self._dispatcher is None:
                signatures = [_numba_types(self._function)]

                def build(cache: bool) -> Any:
                    jit = numba.njit(signatures, nogil=True, cache=cache, **_OPTIONS)
                    return jit(self._function)

                try:
                    self._dispatcher = build(cache=True)
                except Exception:  # an unwritable or damaged cache can raise nearly anything
                    self._dispatcher = build(cache=False)
                    with contextlib.suppress(Exception):
                        self._dispatcher.enable_caching()
                        self._dispatcher._cache.flush()  # so that the next process mends it
                if self._dispatcher.stats.cache_misses:
                    logging.getLogger(__name__).info("compiled %s", self._function.__name__)
        return self._dispatcher


def kernel(function: Function) -> Function:
    """An entry point, called from Python."""
    return cast(Function, Kernel(function, checked=True))


def per_query_kernel(function: Function) -> Function:
    """An entry point that skips numba's type check, which costs as much as a small search.

    Its arguments must be arrays of our own making, of exactly the annotated types.
    """
    return cast(Function, Kernel(function, checked=False))


def step(function: Function) -> Function:
    """A part of a kernel, inlined into it."""
    return numba.njit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)(function)


def large_step(function: Function) -> Function:
    """A part that each kernel calls once. It is pasted in, which spares compiling it twice."""
    return numba.njit(inline="always", **_OPTIONS)(function)


def rare_step(function: Function) -> Function:
    """A part of a kernel that is too large, or runs too seldom, to be worth inlining."""
    return numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function)


def vector_step(function: Function) -> Function:
    """A part of a kernel whose floating-point sums may be reordered."""
    return numba.njit(no_cpython_wrapper=True, fastmath=_REORDER, **_OPTIONS)(function)
