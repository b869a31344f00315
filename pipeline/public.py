"""The names that `import pipeline` exports."""

from pipeline.api import (
    classify,
    classify_async,
    evaluate,
    evaluate_async,
    extract,
    load,
    results,
    sweep,
    sweep_async,
)
from pipeline.streaming.api import LiveStream, stream
from schemas.dataset import Dataset
from schemas.errors import InputError, ResumableError
from schemas.live import StreamSettings
from schemas.models import Price
from schemas.plan import Entrant
from schemas.reading import ReadOptions
from schemas.results import Prediction, Result, Summary
from schemas.settings import Settings

__all__ = [
    "Dataset",
    "Entrant",
    "InputError",
    "LiveStream",
    "Prediction",
    "Price",
    "ReadOptions",
    "Result",
    "ResumableError",
    "Settings",
    "StreamSettings",
    "Summary",
    "classify",
    "classify_async",
    "evaluate",
    "evaluate_async",
    "extract",
    "load",
    "results",
    "stream",
    "sweep",
    "sweep_async",
]
