import numpy as np
import pytest

from schemas.errors import InputError
from stages.extract.regrid import resample_to_common_grid
from tests.stages.ingest.datasets import make_dataset, read_all_rows


def make_two_return_dataset(cell_count, cell_m, name="data.npz"):
    """Return a dataset of one `cell_count`-cell profile: returns at 15 and 27 m, floor 0.1."""
    profile = np.full((1, cell_count), 0.1)
    profile[0, [round(15 / (cell_m or 1)), round(27 / (cell_m or 1))]] = 9, 5
    return make_dataset(profile, name, resolution_m=cell_m)


@pytest.mark.parametrize("cell_m", [0.5, 0.5001, None])
def test_common_grid_equal_grids_returns_datasets_unchanged(cell_m):
    data, support = make_two_return_dataset(64, 0.5), make_two_return_dataset(64, cell_m)

    assert resample_to_common_grid(data, support) == (data, support)


@pytest.mark.parametrize("fine", [(984, 0.15), (200, 0.15), (306, 0.25), (100, 0.375)])
def test_common_grid_maps_equal_ranges_to_equal_cells(fine):
    datasets = resample_to_common_grid(
        make_two_return_dataset(*fine), make_two_return_dataset(306, 0.375)
    )

    assert datasets[0].cell_count == datasets[1].cell_count >= 306
    for dataset in datasets:
        profile = np.abs(read_all_rows(dataset))[0]
        assert dataset.resolution_m == 0.375
        assert np.argsort(-profile)[:2].tolist() == [40, 72]
        assert profile[90:] == pytest.approx(0.1)


def test_common_grid_records_step_in_summary_and_fingerprint():
    fine, coarse = make_two_return_dataset(984, 0.15), make_two_return_dataset(306, 0.375)

    data, support = resample_to_common_grid(fine, coarse)

    assert "power averaged from 984 cells into 394 of 0.375 m" in data.reading
    assert "extended from 306 to 394 cells" in support.reading
    assert len({dataset.fingerprint for dataset in (fine, coarse, data, support)}) == 4


def test_common_grid_different_cell_counts_without_resolution_raises_input_error():
    with pytest.raises(InputError, match=r"64 range cells.*80.*resolution of old\.mat is unknown"):
        resample_to_common_grid(
            make_two_return_dataset(64, 0.5), make_two_return_dataset(80, None, "old.mat")
        )
