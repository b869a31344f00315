"""The validated configuration of a stream, and the resolution of SOURCE."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from pipeline.planning.datasets import is_simulated, parse_profile_count
from pipeline.resources import validate_callable_models
from pipeline.streaming.files import CALLS_FILE, LOG_FILE, PROFILES_FILE, is_same_file
from schemas.dataset import Dataset
from schemas.errors import InputError
from schemas.live import StreamSettings
from schemas.models import MATCHER
from schemas.plan import CostOptions, Entrant
from schemas.reading import ReadOptions
from schemas.settings import Settings
from stages.extract.spectrum import convert_to_range_domain
from stages.ingest.files import check_output_path
from stages.ingest.live.address import LOOPBACK, Address, parse_address
from stages.ingest.live.authentication import Authenticator
from stages.ingest.live.registry import create_network_source
from stages.ingest.live.replay import STDIN, ReplaySource
from stages.ingest.live.source import Origin, StreamSource
from stages.ingest.simulator import FLIGHT_INTERVAL_S, simulate_flights
from stages.match.registry import CLASSIFIERS

_DASHBOARD_REPLAY_RATE = 50.0
_PROFILES_PER_FLIGHT = 6000
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")


@dataclass(kw_only=True)
class StreamPlan:
    source: StreamSource
    support: Dataset
    support_read_options: ReadOptions
    model: Entrant
    settings: Settings
    read_options: ReadOptions
    max_cost: float | None
    output_directory: Path | None
    save_support: Path | None
    overwrite: bool
    dashboard_address: Address | None = field(init=False, default=None)

    def __post_init__(self) -> None:
        options = self.source.settings
        self.cost_options = CostOptions(max_cost=self.max_cost, cache=options.record)
        validate_callable_models([self.model], self.cost_options)
        name = self.classifier_name = MATCHER if self.model.is_llm else self.model.name
        if not CLASSIFIERS[name].outputs >= {"probabilities", "novelty", "shifts"}:
            raise InputError(f"{name} cannot classify tracks. Omit --model, or specify an LLM.")
        if options.record and self.output_directory is None:
            self.output_directory = Path("runs") / f"stream-{datetime.now():%Y%m%d-%H%M%S}"
        self._validate_outputs()
        if options.ui or options.ui_address is not None:
            authority = (options.ui_address or "0").removeprefix("http://")
            host_prefix = f"{LOOPBACK}:" if authority.isdecimal() else ""
            self.dashboard_address = parse_address(f"http://{host_prefix}{authority}")
            Authenticator(self.dashboard_address)  # raises if a required token is not set

    def _validate_outputs(self) -> None:
        if self.save_support:
            if self.save_support.exists() and not self.overwrite:
                raise InputError(
                    f"{self.save_support} exists. Add --overwrite to append enrolments to it, or "
                    "choose another name."
                )
            check_output_path(self.save_support, overwrite=True)
        if self.output_directory and isinstance(origin := self.source.origin, str):
            recordings = (PROFILES_FILE, CALLS_FILE) if self.source.settings.record else ()
            for name in (LOG_FILE, *recordings):
                if is_same_file(self.output_directory / name, 0 if origin == STDIN else origin):
                    raise InputError(
                        f"The source is {self.output_directory / name}, which this stream appends "
                        "to, so it would read its own output indefinitely. Choose another --out."
                    )


def resolve_source(
    origin: Origin,
    settings: StreamSettings,
    read_options: ReadOptions,
    seed: int,
    load_dataset: Callable[[str, ReadOptions], Dataset],
) -> StreamSource:
    """Validate `origin` and return its source. A data file is loaded; no socket is opened."""
    if settings.numbered and settings.format in (None, "json"):
        raise InputError("--numbered is for binary vectors. Add --format float32 or complex64.")
    if isinstance(origin, str) and "://" in origin:
        return create_network_source(origin, settings)
    if settings.connect:
        raise InputError("--connect needs a SOURCE such as tcp://HOST:PORT or ws://HOST:PORT.")
    default_rate = _DASHBOARD_REPLAY_RATE if settings.ui else 0.0
    if origin == STDIN or not isinstance(origin, str | Dataset):
        default_rate = 0.0
    elif isinstance(origin, str) and is_simulated(origin):
        count = parse_profile_count(origin)
        profile_count = _PROFILES_PER_FLIGHT if count is None else count
        sweeps = replace(simulate_flights(settings.flights, profile_count, seed), name=origin)
        origin = convert_to_range_domain(sweeps, read_options)
        default_rate = settings.flights / FLIGHT_INTERVAL_S
    elif isinstance(origin, str):
        if not settings.format and Path(origin).suffix.lower() not in _JSON_SUFFIXES:
            origin = load_dataset(origin, read_options)
        elif not Path(origin).exists():
            raise InputError(f"{origin}: no such file. Check the path.")
    return ReplaySource(origin, settings, default_rate if settings.rate is None else settings.rate)
