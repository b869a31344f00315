"""DataFrames and dicts whose types or headings state how to read them."""

import pandas as pd
import pytest

from schemas.errors import InputError
from schemas.reading import ReadOptions
from stages.ingest.files.in_memory import load_in_memory_dataset
from tests.stages.ingest.files.samples import LABELS, NUMERIC_LABELS, PROFILES, assert_dataset_equal


def test_dataframe_unnamed_integer_column_is_read_as_labels():
    frame = pd.DataFrame(PROFILES)
    frame[48] = NUMERIC_LABELS
    assert_dataset_equal(load_in_memory_dataset(frame, {}, ReadOptions()), labels=NUMERIC_LABELS)


def test_dataframe_profile_column_heading_sets_scale():
    frame = pd.DataFrame({"power": list(PROFILES**2), "label": LABELS})
    assert_dataset_equal(load_in_memory_dataset(frame, {}, ReadOptions()))


@pytest.mark.parametrize("convert", [set, iter, lambda labels: dict(enumerate(labels)).values()])
def test_non_sequence_labels_raise_input_error(convert):
    with pytest.raises(InputError, match="must be a list or an array"):
        load_in_memory_dataset({"profiles": PROFILES, "labels": convert(LABELS)}, {}, ReadOptions())
