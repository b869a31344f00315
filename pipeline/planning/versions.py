"""Versions of the built-in code, computed as digests of its source files."""

import hashlib
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

_SOURCE_ROOT = Path(__file__).parents[2]
_CLASSIFIER_SOURCES = "stages/extract/**/*.py", "stages/match/**/*.py", "pipeline/runtime/steps.py"
_ALL_SOURCES = "schemas/**/*.py", "stages/**/*.py", "pipeline/**/*.py"


@cache
def get_package_versions() -> dict[str, str]:
    names = ("hrrp-pipeline", "numpy", "scipy", "scikit-learn")
    return {name: package.version for name in names for package in distributions(name=name)}


def get_classifier_version() -> str:
    """Return a digest of the code and libraries that determine an offline classifier's answers."""
    return _hash_sources(_CLASSIFIER_SOURCES)


def get_code_version() -> str:
    """Return a digest of all built-in code. After it changes, stored content is compared again."""
    return _hash_sources(_ALL_SOURCES)


@cache
def _hash_sources(patterns: tuple[str, ...]) -> str:
    digest = hashlib.sha256(repr(get_package_versions()).encode())
    for pattern in patterns:
        paths = sorted(_SOURCE_ROOT.glob(pattern))
        assert paths, f"no source file matches {pattern}"
        for path in paths:
            digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:16]
