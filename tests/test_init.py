"""Imports respect the layers of doc/architecture.rst, at any nesting depth, and are declared."""

import ast
import graphlib
import re
import sys
import tomllib
from collections import Counter
from importlib.metadata import packages_distributions
from importlib.util import resolve_name

import pytest
from support.processes import PACKAGE_DIRECTORY

TREES = {
    ".".join(path.relative_to(PACKAGE_DIRECTORY.parent).with_suffix("").parts): ast.parse(
        path.read_text(encoding="utf-8")
    )
    for path in PACKAGE_DIRECTORY.rglob("*.py")
}

TIME = {"_utils", "_persistence", "_time"}
DATA = TIME | {"_base", "_data"}
MODELS = DATA | {"_preprocessing", "_engine", "_reservoir", "_linear_model", "_model_selection"}
ESTIMATORS = MODELS | {"_io", "_sequence", "_stream", "_forecasting", "_anomaly"}
APPLICATIONS = ESTIMATORS | {"datasets", "diagnostics", "plotting", "ecg", "metrics", "spectral"}
# The packages that each package may import, besides itself.
ALLOWED_IMPORTS = {
    "_utils": set(),
    "_persistence": {"_utils"},
    "_base": {"_utils", "_persistence"},
    "_time": TIME,
    "_data": DATA,
    "_preprocessing": DATA,
    "_io": DATA | {"_preprocessing"},
    "_engine": DATA,
    "_reservoir": DATA | {"_preprocessing", "_io", "_engine"},
    "_linear_model": {"_utils", "_persistence", "_engine"},
    "_model_selection": MODELS | {"_io"},
    "_sequence": MODELS | {"_io"},
    "_stream": MODELS | {"_io"},
    "_forecasting.direct": MODELS | {"_forecasting.protocol", "_forecasting.windows"},
    "_forecasting.ensemble": MODELS
    | {"_forecasting.protocol", "_forecasting.windows", "_forecasting.direct"},
    "_anomaly": MODELS | {"_io", "_stream"},
    "_forecasting.closed_loop": MODELS
    | {"_stream", "_forecasting.protocol", "_forecasting.direct"},
    "_forecasting": ESTIMATORS - {"_sequence", "_anomaly"},
    "_migrations": ESTIMATORS,
    **dict.fromkeys([*sorted(APPLICATIONS - ESTIMATORS), "__main__"], APPLICATIONS),
    "__init__": APPLICATIONS | {"_migrations"},
}


def iter_imported_names(module):
    """Yield the absolute dotted name of everything that `module` imports."""
    for node in ast.walk(TREES[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), module.rpartition(".")[0])
            yield from (f"{base}.{alias.name}" for alias in node.names)


def get_internal_imports(module):
    """Return the modules of the package that `module` imports."""
    imports = set()
    for name in iter_imported_names(module):
        if name.partition(".")[0] == "sklearn_esn":
            base = name.rpartition(".")[0]
            candidates = [name, f"{name}.__init__", base, f"{base}.__init__"]
            imports.add(next(candidate for candidate in candidates if candidate in TREES))
    return imports - {module}


def is_in_package(module, package):
    return f"{module}.".startswith(f"sklearn_esn.{package}.")


def test_imports_have_no_cycle():
    graph = {module: get_internal_imports(module) for module in TREES}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(TREES)


@pytest.mark.parametrize("package", ALLOWED_IMPORTS)
def test_package_imports_only_lower_layers(package):
    allowed = ALLOWED_IMPORTS[package] | {package}
    violations = [
        (module, imported)
        for module in TREES
        if is_in_package(module, package)
        for imported in get_internal_imports(module)
        if not any(is_in_package(imported, other) for other in allowed)
    ]
    assert violations == []


def test_every_package_has_a_layer():
    assert {module.split(".")[1] for module in TREES} <= ALLOWED_IMPORTS.keys()


def test_engine_is_imported_only_through_its_interface():
    engine_imports = {
        imported
        for module in TREES
        if not is_in_package(module, "_engine")
        for imported in get_internal_imports(module)
        if is_in_package(imported, "_engine")
    }
    assert engine_imports == {"sklearn_esn._engine.__init__"}


def test_class_names_are_unique():
    counts = Counter(
        node.name.lstrip("_")
        for tree in TREES.values()
        for node in ast.walk(tree)
        if isinstance(node, ast.ClassDef)
    )
    assert [name for name, count in counts.items() if count > 1] == []


def test_imported_distributions_are_declared():
    project = tomllib.loads((PACKAGE_DIRECTORY.parent / "pyproject.toml").read_text())["project"]
    requirements = list(project["dependencies"])
    for extra in ("wfdb", "plot", "dask"):
        requirements += project["optional-dependencies"][extra]
    declared = {re.match(r"[\w-]+", requirement)[0] for requirement in requirements}
    imported = {name.partition(".")[0] for module in TREES for name in iter_imported_names(module)}
    distributions = packages_distributions()
    third_party = imported - sys.stdlib_module_names - {"sklearn_esn"}
    assert {distributions[name][0].lower() for name in third_party} - declared == set()
