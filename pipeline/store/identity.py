"""The identity of a run, which decides whether a command may resume a stored one."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from itertools import chain, count
from pathlib import Path
from typing import Any

import orjson

from pipeline.planning.trials import Trial
from pipeline.planning.versions import get_classifier_version, get_code_version
from schemas.errors import InputError
from schemas.plan import Entrant, Plan
from schemas.settings import Settings

type Identity = dict[str, Any]


class ChangedRunError(InputError):
    """The run directory holds answers that are incompatible with the plan."""

    cause = ""
    """The message without its remedy."""


def make_run_identity(plan: Plan) -> Identity:
    """Return the data fingerprints and settings of `plan`. Default values are omitted."""
    overrides = [settings.model_dump(mode="json", exclude_defaults=True) for settings in plan.grid]
    names = [name for name in Settings.model_fields if any(name in row for row in overrides)]
    configurations = [settings.model_dump(mode="json") for settings in plan.grid]
    return {
        "data": [dataset.fingerprint for dataset in plan.datasets],
        "support": plan.support and plan.support.fingerprint,
        "cells": len(configurations),
        **{name: [configuration[name] for configuration in configurations] for name in names},
    }


def make_model_identity(model: Entrant) -> Identity:
    return {"name": model.name, "extra_body": model.extra_body, **model.overrides}


def make_trial_fingerprint(trial: Trial) -> Identity:
    """Return the versions of the code that produces the answers of `trial`.

    An LLM's answers stay valid when `code` changes, if its stored prompts still render the same.
    """
    if trial.config.uses_llm:
        return {"code": get_code_version(), "encoding": trial.encoding_hash}
    return {"classifier": get_classifier_version()}


def iter_default_directories(plan: Plan) -> Iterator[Path]:
    """Yield the default directories of `plan` (NAME, NAME-2, ...): existing first, then unused."""
    base = make_default_directory(plan)
    suffixes = [path.name.rpartition("-")[2] for path in base.parent.glob(f"{base.name}-*")]
    numbers = sorted([int(text) for text in suffixes if text.isdecimal()] + [1] * base.exists())
    for number in chain(numbers, (unused for unused in count(1) if unused not in numbers)):
        yield base if number == 1 else base.with_name(f"{base.name}-{number}")


def make_default_directory(plan: Plan) -> Path:
    digest = hashlib.sha256(orjson.dumps(make_run_identity(plan))).hexdigest()
    return Path("runs") / make_output_name(plan.datasets[0].name, digest)


def make_output_name(source: str, digest: str) -> str:
    """Return a file name made of the sanitised stem of `source` and a prefix of `digest`."""
    stem = re.sub(r"\W+", "-", Path(source).stem).strip("-")[:40]
    return f"{stem or 'data'}-{digest[:10]}"


def validate_identity(
    run_directory: Path, stored: Mapping[str, Any], current: Mapping[str, Any], model: str = ""
) -> None:
    """Raise a ChangedRunError that lists the keys in which `stored` and `current` differ."""
    changes = [
        _describe_change(name, stored.get(name), current.get(name))
        for name in {**stored, **current}
        if stored.get(name) != current.get(name)
    ]
    if changes:
        raise make_changed_run_error(run_directory, "; ".join(changes), model)


def make_changed_run_error(run_directory: Path, change: str, model: str = "") -> ChangedRunError:
    cause = f"{run_directory} holds a run that differs from this one{model and f' in {model}'}"
    error = ChangedRunError(
        f"{cause}: {change}. Pass another --out for a new run, or restore the old version."
    )
    error.cause = f"{cause}: {change}"
    return error


def _describe_change(name: str, stored: object, current: object) -> str:
    if name in ("data", "support"):
        return f"the {name} or its read options have changed"
    return f"{name} was {_format_value(name, stored)} and is now {_format_value(name, current)}"


def _format_value(name: str, value: object) -> str:
    if value is None and name in Settings.model_fields:
        value = Settings.model_fields[name].default
    items = value if isinstance(value, list) else [value]
    return ", ".join(dict.fromkeys("unset" if item is None else str(item) for item in items))
