import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from schemas.errors import InputError
from stages.ingest.episodes.selection import make_subset, select_rows
from tests.stages.ingest.datasets import make_labelled_dataset, read_all_rows

DATA = make_labelled_dataset(
    ["F15", "F15", "An 26", "An 26", "Як-42", "Як-42"],
    polarisation=["HH", "VV"] * 3,
    azimuth_deg=[0, 0.1 + 0.2, 30, 45, 355, np.nan],
    pitch_deg=[-3.0, 0, 3, 6, 9, 12],
)


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ([], [0, 1, 2, 3, 4, 5]),
        (["class=F15,Як-42"], [0, 1, 4, 5]),
        ([" Class = an26 , як-42 "], [2, 3, 4, 5]),
        (["class!=F15"], [2, 3, 4, 5]),
        (["pol=hh", "pitch<=3"], [0, 2]),
        (["azimuth=0..30"], [0, 1, 2]),
        (["azimuth=0.3"], [1]),
        (["azimuth=350..360,0..0.1"], [0, 4]),
        (["azimuth!=0..30"], [3, 4]),
        (["pitch=-3..0"], [0, 1]),
        (["pitch>9"], [5]),
    ],
)
def test_select_rows_valid_clauses_return_matching_indices(where, rows):
    assert select_rows(DATA, where).tolist() == rows


@pytest.mark.parametrize(
    ("where", "message"),
    [
        (["F15"], "as in class=A,B"),
        (["azimut=3"], "Did you mean 'azimuth'"),
        (["class=F16"], "Did you mean 'F15'"),
        (["class<F15"], "= or != only"),
        (["pitch=low"], "'low' is not a number"),
        (["pitch<nan"], "'nan' is not a number"),
        (["azimuth=350..10"], "from low to high"),
        (["pitch>40"], "range from -3 to 12"),
        (["class=F15", "pitch>3"], "no profile matches all"),
    ],
)
def test_select_rows_invalid_clause_raises_with_cause(where, message):
    with pytest.raises(InputError, match=f"data.npz.*{message}"):
        select_rows(DATA, where)


def test_select_rows_missing_field_raises():
    with pytest.raises(InputError, match="has no pol field"):
        select_rows(make_labelled_dataset("ab"), ["pol=HH"])


def test_select_rows_prefers_exact_case():
    assert select_rows(make_labelled_dataset("aA"), ["class=A"]).tolist() == [1]


@given(
    st.sampled_from(["class", "pol", "azimuth", ""]), st.text("=<>!.,-+e019 HnafF\n", max_size=9)
)
def test_select_rows_arbitrary_clause_matches_or_raises_input_error(key, suffix):
    with contextlib.suppress(InputError):
        assert len(select_rows(DATA, [key + suffix]))


def test_make_subset_keeps_rows_and_metadata_aligned():
    subset = make_subset(DATA, np.array([4, 0]))

    assert np.array_equal(read_all_rows(subset), DATA.rows[[4, 0]])
    assert (subset.labels.tolist(), subset.pitch_deg.tolist()) == (["Як-42", "F15"], [9, -3])
    assert subset.fingerprint not in (
        DATA.fingerprint,
        make_subset(DATA, np.array([0, 4])).fingerprint,
    )
