"""The kernel cache is never stale, and never makes a call fail."""

import errno
import importlib
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support.processes import PACKAGE_DIRECTORY, requires_fork, run_python

KERNEL_SOURCE = """
from sklearn_esn._utils.jit import jit_kernel

@jit_kernel
def increment_first(values):
    return values[0] + 1
"""


@pytest.fixture
def reload_kernel(tmp_path, monkeypatch):
    """Return a function that defines a small kernel again, as a new process would."""
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    (tmp_path / "small.py").write_text(KERNEL_SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("small")
    yield lambda: importlib.reload(module).increment_first
    del sys.modules["small"]


def call_kernel(kernel, dtype=float):
    """Return the kernel's result, and whether it was loaded from the cache."""
    return kernel(np.ones(1, dtype)), bool(kernel.stats.cache_hits)


@pytest.mark.parametrize(
    "corrupt",
    [lambda data: b"", lambda data: data[:-50], lambda data: data[:900] + b"\xff" * 9 + data[909:]],
    ids=["empty", "truncated", "modified"],
)
def test_kernel_cache_recompiles_corrupt_file(corrupt, reload_kernel, tmp_path):
    assert call_kernel(reload_kernel()) == (2, False)
    [path] = tmp_path.rglob("*.nbc")
    path.write_bytes(corrupt(path.read_bytes()))
    assert call_kernel(reload_kernel()) == (2, False)
    assert call_kernel(reload_kernel()) == (2, True)


def test_kernel_cache_ignores_full_disk(reload_kernel, tmp_path, monkeypatch):
    def fail_to_write(path, contents):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fail_to_write)
    assert call_kernel(reload_kernel()) == (2, False)
    assert not list(tmp_path.rglob("small.increment_first*"))


def test_kernel_cache_writes_one_file_per_signature(reload_kernel, tmp_path):
    kernels = {dtype: reload_kernel() for dtype in ("f4", "i8")}
    for dtype, kernel in kernels.items():
        call_kernel(kernel, dtype)
    assert len(list(tmp_path.rglob("*.nbc"))) == 2
    assert [call_kernel(reload_kernel(), dtype) for dtype in kernels] == [(2, True)] * 2


def copy_package(directory):
    destination = directory / "sklearn_esn"
    shutil.copytree(PACKAGE_DIRECTORY, destination, ignore=shutil.ignore_patterns("__pycache__"))
    return destination


IMPORTED_HELPER_SCRIPT = """
from sklearn_esn._engine.cpu.kernels.pooling import get_initial_value
from sklearn_esn._utils.jit import jit_kernel

@jit_kernel
def call_helper():
    return get_initial_value(0)

print(call_helper(), len(call_helper.stats.cache_hits))
"""


def test_kernel_cache_invalidated_by_helper_in_other_directory(tmp_path):
    helper = copy_package(tmp_path) / "_engine" / "cpu" / "kernels" / "pooling.py"
    (tmp_path / "caller.py").write_text(IMPORTED_HELPER_SCRIPT)
    assert run_python("import caller", tmp_path).split() == ["0.0", "0"]
    assert run_python("import caller", tmp_path).split() == ["0.0", "1"]
    helper.write_text(helper.read_text().replace("MAX else 0.0", "MAX else 7.25"))
    assert run_python("import caller", tmp_path).split() == ["7.25", "0"]


CONCURRENT_COMPILATION_SCRIPT = """
import multiprocessing
import numpy as np
from small import increment_first

def call_after_barrier(barrier, dtype):
    barrier.wait()
    assert increment_first(np.ones(1, dtype)) == 2

fork = multiprocessing.get_context("fork")
dtypes = ["f4", "f8", "i4", "i8"]
barrier = fork.Barrier(8)
children = [fork.Process(target=call_after_barrier, args=[barrier, dtype]) for dtype in 2 * dtypes]
for child in children:
    child.start()
for child in children:
    child.join()
results = {increment_first(np.ones(1, dtype)) for dtype in dtypes}
print({child.exitcode for child in children}, results, len(increment_first.stats.cache_hits))
"""


@requires_fork
def test_kernel_cache_concurrent_writers(tmp_path):
    (tmp_path / "small.py").write_text(KERNEL_SOURCE)
    code = f"import sys; sys.path.append({str(tmp_path)!r})" + CONCURRENT_COMPILATION_SCRIPT
    assert run_python(code, NUMBA_CACHE_DIR=str(tmp_path)).strip() == "{0} {2.0} 4"


READ_ONLY_SCRIPT = """
import gc, sys
import numpy as np
from numba.core.event import install_recorder

with install_recorder("numba:compile") as compiled:
    import sklearn_esn
    from sklearn_esn._engine.cpu.kernels.power_iteration import run_power_iteration
assert not compiled.buffer, "a kernel was compiled on import"
assert not {"dask", "distributed"} & set(sys.modules)
assert round(sklearn_esn.spectral.spectral_radius(np.ones((50, 50)))) == 50
assert gc.isenabled()
print(sklearn_esn.__file__, run_power_iteration.stats.cache_path)
"""


def test_jit_kernel_without_writable_cache_directory(tmp_path):
    package = copy_package(tmp_path)
    # A file at the path of the directory also blocks root, which permissions do not.
    blocked_path = package / "_engine" / "cpu" / "kernels" / "__pycache__"
    blocked_path.touch()
    variables = ["HOME", "XDG_CACHE_HOME", "LOCALAPPDATA", "NUMBA_CACHE_DIR"]
    output = run_python(READ_ONLY_SCRIPT, tmp_path, **dict.fromkeys(variables, str(blocked_path)))
    assert output.split() == [str(package / "__init__.py"), "None"]
