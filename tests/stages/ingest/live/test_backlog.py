from hypothesis import given
from hypothesis import strategies as st

from schemas.live import Profile
from stages.ingest.live.backlog import Backlog


def make_profiles(tracks):
    return [Profile(track, b"", "d", float(index), seq=index) for index, track in enumerate(tracks)]


def test_backlog_within_capacity_preserves_arrival_order():
    backlog = Backlog(100, 1000)
    backlog.offer_profiles(make_profiles("aabacba"))

    assert [profile.seq for profile in backlog.take_batch(100, 7)] == list(range(7))


def test_backlog_overflow_drops_only_oldest_of_high_rate_track():
    backlog = Backlog(64, 1e9)
    for profile in make_profiles(["slow" if index % 100 == 0 else "fast" for index in range(1000)]):
        backlog.offer_profiles([profile])

    first_batch = backlog.take_batch(20, 0)
    second_batch = backlog.take_batch(64, 0)

    assert [profile.seq for profile in first_batch if profile.track == "slow"] == list(
        range(0, 1000, 100)
    )
    assert second_batch[-1].seq == 999
    assert min(profile.seq for profile in first_batch if profile.track == "fast") > 900
    assert list(backlog.collect_drops()) == ["fast"]


def test_backlog_drops_expired_profiles_except_newest_of_track():
    backlog = Backlog(100, 1.0)
    backlog.offer_profiles(make_profiles("aaab"))

    batch = backlog.take_batch(100, now=50)

    assert [(profile.seq, profile.preceding_drop_count) for profile in batch] == [(2, 2), (3, 0)]


@given(st.lists(st.lists(st.integers(0, 30), max_size=60) | st.integers(1, 20)), st.integers(1, 40))
def test_backlog_conserves_profiles_and_respects_capacity(steps, capacity):
    backlog, offered_count, taken_count = Backlog(capacity, 20.0), 0, 0
    for step in steps:
        if isinstance(step, list):
            backlog.offer_profiles(make_profiles(step))
            offered_count += len(step)
        else:
            taken_count += len(backlog.take_batch(step, 30.0))
        assert len(backlog) <= capacity
        assert offered_count == taken_count + backlog.dropped_count + len(backlog)
