"""The per-profile stages: classify a batch of profiles, and update the decisions of the tracks."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import compress, repeat, starmap
from time import perf_counter

import numpy as np

from pipeline.planning.supports import select_supports
from pipeline.streaming.grid import RangeGrid
from pipeline.streaming.library import SupportLibrary
from pipeline.streaming.plan import StreamPlan
from pipeline.streaming.tracks import Track, TrackTable
from schemas.arrays import BoolArray, Float64Array
from schemas.dataset import Dataset
from schemas.episodes import Matches
from schemas.errors import InputError
from schemas.events import ProfileAnswer
from schemas.live import MAX_SUPPORT_COUNT, Enrolment, Profile
from stages.aggregate.fusion import TrackFusion
from stages.match.classifier import UNKNOWN_THRESHOLD, Scores
from stages.match.registry import CLASSIFIERS

_MAX_PAIRED_CELLS_PER_BATCH = 2**22
_MAX_VALUES_PER_BATCH = 2**18
_MAX_BATCH_SIZE = 256
_NO_DECISION = -2


@dataclass(frozen=True, slots=True)
class ClassifiedBatch:
    invalid_profiles: Sequence[tuple[Profile, str]]
    amplitudes: Float64Array
    """Has one row per valid profile, like `profiles`, `tracks` and `answers`."""
    profiles: Sequence[Profile] = ()
    tracks: Sequence[Track] = ()
    answers: Sequence[ProfileAnswer] = ()
    stage_times: Sequence[float] = ()
    """The start time, and the end times of the extract, match and aggregate stages."""
    no_target_count: int = 0


class TrackClassifier:
    """Classifies profiles and updates their tracks. Blocking, and not thread-safe."""

    def __init__(self, plan: StreamPlan) -> None:
        support, episode = select_supports(plan.support, plan.settings)
        if not 1 <= len(support) <= MAX_SUPPORT_COUNT:
            raise InputError(
                f"{support.name} has {len(support):,} supports; a stream accepts 1 to "
                f"{MAX_SUPPORT_COUNT:,}. Set the number per class with --shots."
            )
        self.grid = RangeGrid(plan.source, plan.read_options, support)
        amplitudes = self.grid.support.amplitudes(np.arange(len(support)))
        self.set_library(SupportLibrary(CLASSIFIERS[plan.classifier_name], amplitudes, episode))
        self.tracks = TrackTable(plan.source.settings.max_tracks)
        self._open_set = plan.settings.open_set

    def set_library(self, library: SupportLibrary) -> None:
        """Replace the supports with `library`, and reset the evidence of every track."""
        self.library, self._fusion = library, TrackFusion()
        # Large enough to amortise numpy's overhead, and small enough to bound the latency.
        work_limit = max(_MAX_PAIRED_CELLS_PER_BATCH // library.amplitudes.size, 4)
        memory_limit = _MAX_VALUES_PER_BATCH // library.amplitudes.shape[1]
        self.batch_size = max(min(work_limit, memory_limit, _MAX_BATCH_SIZE), 1)

    def classify_batch(self, profiles: Sequence[Profile], now: float) -> ClassifiedBatch:
        times = [perf_counter()]
        amplitudes, has_target, errors = self.grid.compute_amplitudes(profiles)
        invalid = [(profiles[row], reason) for row, reason in errors.items()]
        if errors:
            rows = [row for row in range(len(profiles)) if row not in errors]
            profiles = [profiles[row] for row in rows]
            amplitudes, has_target = amplitudes[rows], has_target[rows]
        if not profiles:
            return ClassifiedBatch(invalid, amplitudes)
        times.append(perf_counter())
        scores = self.library.score_profiles(amplitudes[has_target]) if has_target.any() else None
        times.append(perf_counter())
        tracks = [self.tracks.get_or_create_track(profile.track, now) for profile in profiles]
        results = self._fuse_scores(tracks, has_target, scores)
        labels = repeat((*self.library.classes, None))
        answers = list(map(_update_track, tracks, profiles, results, labels, strict=False))
        times.append(perf_counter())
        miss_count = len(profiles) - int(has_target.sum())
        return ClassifiedBatch(invalid, amplitudes, profiles, tracks, answers, times, miss_count)

    def compute_newest_amplitudes(self, track: Track) -> Float64Array:
        """Return the amplitudes of the newest profile in `track.evidence`. Thread-safe."""
        amplitudes: Float64Array = self.grid.compute_amplitudes([track.evidence[-1]])[0][0]
        return amplitudes

    def collect_ended_tracks(self) -> list[Track]:
        ended_tracks, self.tracks.ended_tracks = self.tracks.ended_tracks, []
        for track in ended_tracks:
            self._fusion.remove_track(track)
        return ended_tracks

    def prepare_enrolment(self, enrolment: Enrolment) -> tuple[SupportLibrary, Dataset]:
        """Return the library for `set_library`, and the `enrolment` examples on the source grid."""
        if isinstance(enrolment.example, Profile):
            profiles = [enrolment.example]
        elif not (track := self.tracks.live_tracks.get(enrolment.example)):
            raise InputError(f"there is no live track {enrolment.example!r}")
        elif not (profiles := list(track.evidence)):
            raise InputError(f"track {enrolment.example!r} has no profile with a target")
        amplitudes, has_target, errors = self.grid.compute_amplitudes(profiles)
        if errors or not has_target.all():
            raise InputError(errors.get(0, "the profile has no target"))
        library = self.library.copy_with_examples(enrolment.label, amplitudes)
        return library, self.grid.make_dataset(profiles, enrolment.label)

    def _fuse_scores(
        self, tracks: Sequence[Track], has_target: BoolArray, scores: Scores | None
    ) -> list[list[float]]:
        """Return per profile `[class_index, confidence, track_class_index, track_confidence]`.

        An index is -1 or the class count if unknown, and `_NO_DECISION` if there is no decision.
        """
        results = np.full((len(tracks), 4), float(_NO_DECISION))
        is_novel = np.zeros(len(tracks), np.bool_)
        if scores:
            results[has_target, 0], results[has_target, 1] = scores.select_classes(self._open_set)
            is_novel[has_target] = scores.matches[0].novelty >= UNKNOWN_THRESHOLD
        detections = zip(tracks, has_target.tolist(), is_novel.tolist(), strict=True)
        is_evidence = np.fromiter(starmap(Track.record_detection, detections), np.bool_)
        if scores and is_evidence.any():
            evidence = _select_matches(scores.matches[0], is_evidence[has_target])
            evidence_tracks = list(compress(tracks, is_evidence.tolist()))
            decisions = self._fusion.update_tracks(evidence_tracks, evidence)
            results[is_evidence, 2] = np.where(decisions.is_unknown, -1, decisions.class_indices)
            results[is_evidence, 3] = decisions.confidence
        rows: list[list[float]] = results.round(4).tolist()
        return rows


def _select_matches(matches: Matches, mask: BoolArray) -> Matches:
    if mask.all():
        return matches
    return Matches(**{field.name: getattr(matches, field.name)[mask] for field in fields(matches)})


def _update_track(
    track: Track, profile: Profile, result: list[float], labels: Sequence[str | None]
) -> ProfileAnswer:
    """Apply `result`, a row of `_fuse_scores`, to `track`; return the answer for `profile`."""
    class_index, confidence, track_class_index, track_confidence = result
    track.answered_count += 1
    track.dropped_count += profile.preceding_drop_count
    track.seq = track.seq + 1 + profile.preceding_drop_count if profile.seq is None else profile.seq
    if track_class_index != _NO_DECISION:
        track.label, track.confidence = labels[int(track_class_index)], track_confidence
        track.evidence.append(profile)
        track.evidence_count += 1
        track.evidence_seq = track.seq
    has_target = class_index != _NO_DECISION
    answer: ProfileAnswer = {
        "track": track.name,
        "seq": track.seq,
        "outcome": "answered" if has_target else "no_target",
        "label": labels[int(class_index)] if has_target else None,
        "confidence": confidence if has_target else None,
        "track_label": track.label,
        "track_confidence": track.confidence,
    }
    if profile.t is not None:
        answer["t"] = profile.t
    return answer
