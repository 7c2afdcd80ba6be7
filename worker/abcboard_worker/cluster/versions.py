"""Compares the packages of a run's machine with those of a simulation worker."""

import hashlib
import re
import sys
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import Path

import abcboard_core
import abcboard_worker

_ENGINE_PACKAGES = {
    "numpy": "numpy", "scipy": "scipy", "pandas": "pandas", "numba": "numba", "ot": "pot",
    "pyabc": "pyabc", "pydantic": "pydantic", "distributed": "distributed",
}  # fmt: skip
_IMPORT_PATTERN = re.compile(rb"^\s*(?:import|from)\s+([A-Za-z]\w*)", re.MULTILINE)


def collect_versions(model_directories: Iterable[Path]) -> dict[str, str]:
    """Return the versions of the engine's packages, and of those that the models import."""
    files = [path for each in model_directories for path in each.rglob("*.py") if path.is_file()]
    modules = {
        name.decode() for path in files for name in _IMPORT_PATTERN.findall(path.read_bytes())
    }
    modules -= {*sys.stdlib_module_names, *_ENGINE_PACKAGES, *(path.stem for path in files)}
    distributions = metadata.packages_distributions() if modules else {}
    imported = [name for module in sorted(modules) for name in distributions.get(module, [])]
    names = ["python", "abcboard", *_ENGINE_PACKAGES.values(), *imported]
    return {name: _get_version(name) for name in names}


def find_version_conflicts(expected: dict[str, str]) -> list[str]:
    return [
        f"{name} {actual}, where the run has {version}"
        for name, version in expected.items()
        if (actual := _get_version(name)) != version
    ]


def _get_version(name: str) -> str:
    if name == "python":
        return f"{sys.version_info.major}.{sys.version_info.minor}"
    try:
        version = metadata.version(name)
    except metadata.PackageNotFoundError:
        return "not installed"
    return f"{version}+{hash_engine_code()}" if name == "abcboard" else version


@cache
def hash_engine_code() -> str:
    """Two commits can have the same version number."""
    digest = hashlib.sha256()
    for package in (abcboard_core, abcboard_worker):
        for path in sorted(Path(package.__path__[0]).rglob("*.py")):
            digest.update(path.read_bytes())
    return digest.hexdigest()[:8]
