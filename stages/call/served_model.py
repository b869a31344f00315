"""Tracks the model served at an endpoint, so that a result never mixes two models' replies."""

import asyncio
import hashlib
import re
from collections.abc import Awaitable, Callable
from dataclasses import asdict, dataclass, replace
from functools import lru_cache

from stages.call.cache import ReplyCache

_GATEWAY_AFFIXES = re.compile(r"^([a-z]+\.)+(?=[a-z])|(-v\d+:\d+|[:-]latest|:free|:nitro|:floor)$")
_SNAPSHOT_SUFFIX = re.compile(r"[-@](\d{4}-\d\d-\d\d|\d\d-\d\d|\d{3,8})$")

type _DescriptionFetcher = Callable[[], Awaitable[str | None]]


@dataclass(frozen=True, slots=True)
class ServedModel:
    """The identity of a served model. A field that is None is unknown, and matches any value."""

    description: str | None = None  # from `fetch_model_description`
    name: str | None = None  # the `model` field of responses

    def describe_change(self, current: ServedModel) -> str | None:
        """Return how `current` differs from this model, or None if they may be the same."""
        before, after = self.description, current.description
        if before is None or after is None or before == after:
            if is_same_model(self.name, current.name):
                return None
            before, after = self.name, current.name
        default = "the requested name"
        return f"the served model was {before or default} and is now {after or default}"

    def merge_observation(self, other: ServedModel) -> ServedModel:
        """Merge with `other`, an observation of the same model, keeping the more specific name."""
        description = other.description if self.description is None else self.description
        has_snapshot = self.name and _split_name(self.name)[1]
        is_more_specific = other.name and (not self.name or _split_name(other.name)[1])
        name = other.name if is_more_specific and not has_snapshot else self.name
        return ServedModel(description, name)


def is_same_model(first: str | None, second: str | None) -> bool:
    """Return whether `first` and `second` may name one model. An alias matches its snapshots."""
    if not first or not second or first == second:
        return True
    (first_base, first_snapshot), (base, snapshot) = _split_name(first), _split_name(second)
    return first_base == base and (first_snapshot == snapshot or not (first_snapshot and snapshot))


@lru_cache(maxsize=256)
def _split_name(name: str) -> tuple[str, str]:
    """Split `name` into base and snapshot, dropping a gateway's prefix, case and punctuation."""
    if name.startswith(("/", ".", "~")) or name.endswith(".gguf"):
        return name, ""  # all of a file path is significant
    name = _GATEWAY_AFFIXES.sub("", name.casefold().rpartition("/")[2])
    base, snapshot, *_ = *_SNAPSHOT_SUFFIX.split(name), ""
    return re.sub(r"[-_. ]+", "-", base), snapshot.replace("-", "")


class ServedModelTracker:
    """Shared by the backends of one model at one URL. The first accepted reply pins the model."""

    def __init__(
        self, key: str, cache: ReplyCache | None, fetch_description: _DescriptionFetcher | None
    ) -> None:
        """Track the endpoint `key`. Vendor URLs and local weights have no `fetch_description`."""
        self.model = ServedModel(None if fetch_description else "")
        self.is_confirmed = fetch_description is None
        """Whether the server, and not an earlier run, gave `model.description`."""
        self.replacement: ServedModel | None = None  # the model that replaced the pinned one
        self.stop_reason: str | None = None
        self._endpoint_key = hashlib.sha256(key.encode()).digest()
        self._cache, self._fetch_description = cache, fetch_description
        self._first_model = self.model  # its name is not part of cache keys
        self._is_pinned = False
        self._fetch_count = 0
        self._fetch_lock = asyncio.Lock()
        self._last_description: str | None = None

    async def load_model(self) -> None:
        """Fetch `model.description`, and set unknown fields from the cached endpoint record."""
        if self._fetch_description:
            self.model = self._first_model = ServedModel(await self._fetch_description())
            self.is_confirmed = self.model.description is not None
        if self._cache and (record := self._cache.get_endpoint_record(self._endpoint_key)):
            first, last = (ServedModel(**fields) for fields in record)
            if not self.model.describe_change(last):
                self._first_model, self.model = first, self.model.merge_observation(last)
        if self.is_confirmed and self.model.description:
            self._save_record(self.model)

    def pin_model(self, stored: ServedModel) -> None:
        """Accept only replies from `stored`, the model that produced a run's stored answers."""
        self.model = (
            stored if stored.describe_change(self.model) else stored.merge_observation(self.model)
        )
        self._is_pinned = True

    def make_cache_key(self, request_key: bytes) -> bytes:
        """Combine `request_key` with the served model, if more than its requested name is known."""
        description, name = self.model.description or "", self.model.name
        if name and not is_same_model(self._first_model.name, name):
            description += f"\n{_split_name(name)[0]}"
        if not description:
            return request_key
        return hashlib.sha256(description.encode() + request_key).digest()

    def accept_cached_reply(self, name: str | None) -> bool:
        if not is_same_model(self.model.name, name):
            return False
        self.model, self._is_pinned = self.model.merge_observation(ServedModel("", name)), True
        return True

    async def accept_reply(self, name: str | None) -> bool:
        """Return whether a new reply from `name` matches the pinned model, or set `stop_reason`."""
        description = await self._refresh_description()
        if self._is_pinned and description is None and name == self.model.name:
            return True
        observed = ServedModel(description, name)
        change = self.model.describe_change(observed)
        if self.replacement:
            return change is None
        if change and observed.description is None:
            observed = replace(observed, description=self.model.description)
        model = observed if change else self.model.merge_observation(observed)
        if model != self.model or not self._is_pinned:
            self._save_record(model)
        if change and self._is_pinned:
            self.replacement = model
            self.stop_reason = f"{change}; rerun the command, with another --out if it has one"
            return False
        self.model, self._is_pinned = model, True
        return True

    async def _refresh_description(self) -> str | None:
        """Refetch the description to detect a server restart under the same model name.

        Concurrent callers share one request, which is sent after their replies arrived.
        """
        is_needed = self.model.description or not (self.is_confirmed or self._fetch_count)
        if not self._fetch_description or not (is_needed or self._fetch_lock.locked()):
            return None
        fetch_count = self._fetch_count
        async with self._fetch_lock:
            if self._fetch_count == fetch_count:
                self._fetch_count += 1
                self._last_description = await self._fetch_description()
            return self._last_description

    def _save_record(self, model: ServedModel) -> None:
        if self._first_model.description not in (None, model.description):
            self._first_model = model
        elif not self._first_model.describe_change(model):
            self._first_model = self._first_model.merge_observation(model)
        if self._cache:
            record = [asdict(self._first_model), asdict(model)]
            self._cache.put_endpoint_record(self._endpoint_key, record)
