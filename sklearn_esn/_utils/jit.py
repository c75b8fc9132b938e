"""Numba decorators with the package's compiler flags, and the disk cache of compiled kernels."""

import contextlib
import functools
import gc
import hashlib
import inspect
import os
import pickle
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import FunctionCache
from numba.core.dispatcher import Dispatcher
from numba.core.serialize import dumps
from numba.extending import _Intrinsic

# Without Numba's runtime a kernel cannot allocate, and counts no references in its loops.
_FLAGS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}


def jit_kernel(function: Callable[..., Any]) -> Any:
    """Compile an entry point that Python calls, on first use, and cache it on disk if possible."""
    kernel = numba.njit(function, nogil=True, **_FLAGS)
    # Without a writable directory or the source files, each process compiles the kernel itself.
    with contextlib.suppress(RuntimeError, OSError):
        kernel._cache = KernelCache(function)
    kernel.compile = _pause_garbage_collection()(kernel.compile)
    return kernel


def jit_inline(function: Callable[..., Any]) -> Any:
    """Compile a helper that is inlined into its jitted callers."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_FLAGS)


def jit_subroutine(function: Callable[..., Any]) -> Any:
    """Compile a helper separately from its jitted callers, so that it can use all registers."""
    return numba.njit(function, no_cpython_wrapper=True, **_FLAGS)


@contextlib.contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Disable the garbage collector, which would take a sixth of the compilation time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class KernelCache(FunctionCache):
    """Disk cache of one kernel that is never stale and never makes a call fail.

    Numba's cache is keyed on the kernel's file alone, and writes a shared index without a lock.
    Here each signature has one file, which is replaced atomically. It starts with a digest of its
    payload, of the compiler's version and of all sources that the kernel can inline.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # Hash at import: an upgrade may replace the files while this process runs the old code.
        self._source_digest = _hash_sources(_find_source_directories(function))

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """Return the compiled kernel, or None if its file is missing, stale or corrupt."""
        target_context.refresh()
        try:
            contents = self._get_path(sig, target_context.codegen()).read_bytes()
        except OSError:
            return None
        payload = contents[32:]
        if contents[:32] != self._hash_payload(payload):
            return None
        return self._impl.rebuild(target_context, pickle.loads(payload))

    def save_overload(self, sig: Any, data: Any) -> None:
        """Write a compiled kernel to disk, ignoring errors such as a full disk."""
        if not self._impl.check_cachable(data):
            return
        payload = dumps(self._impl.reduce(data))
        path = self._get_path(sig, data.codegen)
        temporary_path = path.with_suffix(f".{uuid.uuid4().hex[:8]}")
        with contextlib.suppress(OSError):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                temporary_path.write_bytes(self._hash_payload(payload) + payload)
                os.replace(temporary_path, path)
            finally:
                temporary_path.unlink(missing_ok=True)

    def _get_path(self, sig: Any, codegen: Any) -> Path:
        variant = hashlib.sha256(repr((sig, codegen.magic_tuple())).encode()).hexdigest()
        return Path(self.cache_path, f"{self._impl.filename_base}.{variant[:16]}.nbc")

    def _hash_payload(self, payload: bytes) -> bytes:
        return hashlib.sha256(self._source_digest + payload).digest()


def _find_source_directories(function: Any) -> frozenset[Path]:
    """Return the directories of `function` and, recursively, of the jitted names in its module."""
    files = set()
    pending = [function]
    while pending:
        function = inspect.unwrap(pending.pop())
        if (file := inspect.getfile(function)) not in files:
            files.add(file)
            values = function.__globals__.values()
            pending += [value for value in values if isinstance(value, Dispatcher | _Intrinsic)]
    return frozenset(Path(file).resolve(strict=True).parent for file in files)


@functools.cache
def _hash_sources(directories: frozenset[Path]) -> bytes:
    """Return a digest of the compiler's version, this module and the modules in `directories`."""
    files = [Path(__file__), *sorted(file for path in directories for file in path.glob("*.py"))]
    versions = f"{numba.__version__} {llvmlite.__version__}".encode()
    return hashlib.sha256(b"".join([versions, *map(Path.read_bytes, files)])).digest()
