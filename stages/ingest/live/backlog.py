"""The queues of profiles that wait for the matcher, and the drop policy under overload."""

from collections import Counter, OrderedDict, deque
from collections.abc import Iterable
from math import inf
from operator import attrgetter

from schemas.live import Profile, TrackName


class Backlog:
    """One lossless FIFO queue, and one lossy queue per track.

    Tracks are served round-robin, and the longest queues lose their oldest profiles first, so a
    track within its max-min fair rate loses nothing.
    """

    def __init__(self, capacity: int, max_wait_s: float) -> None:
        self._capacity, self._max_wait_s = capacity, max_wait_s
        self.lossless_queue: deque[Profile] = deque()
        """Bounded by its producers, not by `capacity`."""
        self.dropped_count = self._lossy_count = 0
        self._track_queues: OrderedDict[TrackName, deque[Profile]] = OrderedDict()
        self._unreported_drops: Counter[TrackName] = Counter()

    def __len__(self) -> int:
        return len(self.lossless_queue) + self._lossy_count

    def offer_profiles(self, profiles: Iterable[Profile]) -> None:
        """Add `profiles` to the lossy queues, and drop old profiles if `capacity` is exceeded."""
        for profile in profiles:
            if (queue := self._track_queues.get(profile.track)) is None:
                queue = self._track_queues[profile.track] = deque()
            queue.append(profile)
            self._lossy_count += 1
        if self._lossy_count > self._capacity:
            self._trim_queues()

    def take_batch(self, max_count: int, now: float) -> list[Profile]:
        """Return up to `max_count` lossless, then `max_count` lossy profiles, in arrival order."""
        batch: list[Profile] = []
        while self._track_queues and len(batch) < max_count:
            quota = max((max_count - len(batch)) // len(self._track_queues), 1)
            track, queue = self._track_queues.popitem(last=False)
            while len(queue) > 1 and now - queue[0].arrival_time > self._max_wait_s:
                self._drop_oldest_profiles(queue, 1)
            batch += [queue.popleft() for _ in range(min(quota, len(queue)))]
            if queue:
                self._track_queues[track] = queue
        self._lossy_count -= len(batch)
        batch.sort(key=attrgetter("arrival_time"))
        lossless = self.lossless_queue
        return [lossless.popleft() for _ in range(min(max_count, len(lossless)))] + batch

    def get_oldest_arrival_time(self) -> float:
        queues = (self.lossless_queue, *self._track_queues.values())
        return min((queue[0].arrival_time for queue in queues if queue), default=inf)

    def collect_drops(self) -> Counter[TrackName]:
        """Return the drop counts since the previous call, for at most `capacity` tracks."""
        drops, self._unreported_drops = self._unreported_drops, Counter()
        return drops

    def _trim_queues(self) -> None:
        """Free an eighth of `capacity`, which amortises the cost of sorting the queues."""
        lengths = sorted(map(len, self._track_queues.values()))
        max_length = _compute_max_queue_length(lengths, self._capacity - self._capacity // 8)
        for queue in self._track_queues.values():
            if len(queue) > max_length:
                self._drop_oldest_profiles(queue, len(queue) - max_length)
        while self._lossy_count > self._capacity:  # the track count exceeds the capacity
            self._drop_oldest_profiles(self._track_queues.popitem(last=False)[1], 1)

    def _drop_oldest_profiles(self, queue: deque[Profile], count: int) -> None:
        track = queue[0].track
        gap_length = count + sum([queue.popleft().preceding_drop_count for _ in range(count)])
        if queue:
            queue[0].preceding_drop_count += gap_length
        self._lossy_count -= count
        self.dropped_count += count
        if track in self._unreported_drops or len(self._unreported_drops) < self._capacity:
            self._unreported_drops[track] += count


def _compute_max_queue_length(sorted_lengths: list[int], capacity: int) -> int:
    """Return the max-min fair limit per queue that fits the total in `capacity`, at least 1."""
    for index, length in enumerate(sorted_lengths):
        fair_length = capacity // (len(sorted_lengths) - index)
        if length > fair_length:
            return max(fair_length, 1)
        capacity -= length
    return sorted_lengths[-1]
