"""Selects the fixed supports of `classify` and `stream`."""

import numpy as np

from pipeline.planning.datasets import filter_dataset
from schemas.dataset import Dataset
from schemas.episodes import Episode
from schemas.errors import InputError
from schemas.settings import Settings
from stages.ingest.episodes.selection import make_subset
from stages.ingest.episodes.zero_rows import drop_zero_rows


def select_supports(support: Dataset, settings: Settings) -> tuple[Dataset, Episode]:
    """Return the non-zero rows of `support`, and an episode without queries that indexes them.

    If set explicitly, `settings.shots` rows per class are sampled with `settings.seed`.
    """
    if support.labels is None:
        raise InputError(
            f"{support.name} has no class labels, which supports need. "
            "Add `labels` to it, or name their variable or column with "
            f"{support.format_labels_option()}."
        )
    support = filter_dataset(support, settings.where)
    support = make_subset(support, drop_zero_rows(support, np.arange(len(support))))
    assert support.labels is not None
    names, class_indices = np.unique(support.labels, return_inverse=True)
    if len(names) < 2 and not settings.open_set:
        raise InputError(
            f"{support.name} has only one class, {str(names[0])!r}, so no other can be predicted. "
            "Add another class, or allow 'none of these' with --open-set."
        )
    rows = np.argsort(class_indices, kind="stable")
    if "shots" in settings.model_fields_set:
        rng = np.random.default_rng(settings.seed)
        by_class = np.split(rows, np.cumsum(np.bincount(class_indices))[:-1])
        for name, class_rows in zip(names.tolist(), by_class, strict=True):
            if len(class_rows) < settings.shots:
                raise InputError(
                    f"{support.name}: class {name!r} has {len(class_rows)} profiles, too few for "
                    f"--shots {settings.shots}. Lower --shots, or omit it to use all profiles."
                )
        rows = np.concatenate([rng.permutation(group)[: settings.shots] for group in by_class])
    episode = Episode(
        number=0,
        classes=tuple(names.tolist()),
        supports=tuple(range(len(rows))),
        support_classes=tuple(class_indices[rows].tolist()),
        queries=(),
        truths=(),
    )
    return make_subset(support, rows), episode
