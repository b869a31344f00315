"""The supports of a stream, with the classifier fitted on them."""

from dataclasses import replace

import numpy as np

from schemas.arrays import Float64Array
from schemas.calls import NONE_OF_THESE
from schemas.episodes import Block, Episode
from schemas.errors import InputError
from schemas.live import MAX_SUPPORT_COUNT
from stages.ingest.files.fields import check_distinct_class_names
from stages.match.classifier import Classifier


class SupportLibrary:
    """Supports and their classifier. Immutable, so an enrolment cannot affect an in-flight call."""

    def __init__(self, classifier: Classifier, amplitudes: Float64Array, episode: Episode) -> None:
        """Store `episode`, which has no queries and whose supports are the rows of `amplitudes`."""
        self.amplitudes, self.classes = amplitudes, episode.classes
        self.class_indices = np.array(episode.support_classes)
        self.score_profiles = classifier.fit(amplitudes, self.class_indices)
        self._classifier, self._episode = classifier, episode

    def __len__(self) -> int:
        return len(self.amplitudes)

    def copy_with_examples(self, label: str, examples: Float64Array) -> SupportLibrary:
        """Return a library that also has `examples` as supports of the class `label`."""
        support_count = len(self) + len(examples)
        if support_count > MAX_SUPPORT_COUNT:
            raise InputError(f"a stream holds at most {MAX_SUPPORT_COUNT:,} supports")
        if label == NONE_OF_THESE:
            raise InputError("this name is reserved for unknown targets")
        classes = tuple(dict.fromkeys([*self.classes, label]))
        check_distinct_class_names(classes)
        rows = tuple(range(support_count))
        indices = self._episode.support_classes + (classes.index(label),) * len(examples)
        episode = replace(self._episode, classes=classes, supports=rows, support_classes=indices)
        return SupportLibrary(self._classifier, np.vstack([self.amplitudes, examples]), episode)

    def make_block(self, query: Float64Array) -> Block:
        """Return one episode with all the supports and `query`."""
        episode = replace(self._episode, queries=(len(self),), truths=(None,))
        return Block((episode,), np.vstack([self.amplitudes, query]), np.arange(len(self) + 1))
