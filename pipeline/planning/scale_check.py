"""Detection of a data set of powers that is paired with a data set of amplitudes.

Squaring doubles every level difference in dB. Noise does not: it shortens the span above a
profile's median, and lengthens the span below the median or leaves it unchanged.
"""

import numpy as np

from schemas.arrays import Float64Array
from schemas.dataset import Dataset
from schemas.errors import InputError

SAMPLE_ROW_COUNT = 256
MIN_ROW_COUNT = 3
"""With fewer profiles, one data set's spans may be twice the other's by chance."""
SPAN_RATIO_LIMITS = (1.55, 2.6)


def check_matching_scales(data: Dataset, support: Dataset) -> None:
    """Raise InputError if the dB spans of `data` and `support` differ by a factor of about 2."""
    spans = {dataset: _measure_spans_db(dataset) for dataset in (data, support)}
    if min(map(len, spans.values())) < MIN_ROW_COUNT:
        return
    for wide, narrow in ((data, support), (support, data)):
        is_amplitude = wide.is_scale_stated or np.iscomplexobj(wide.rows[np.arange(1)])
        if is_amplitude or not _is_doubled(spans[wide], spans[narrow]):
            continue
        data_db, support_db = (np.median(spans[d][:, :2].sum(axis=1)) for d in (data, support))
        data_scale = "power" if wide is data else "amplitude"
        support_scale = "amplitude" if wide is data else "power"
        raise InputError(
            f"The queries ({data.name}) span {data_db:.0f} dB and the supports ({support.name}) "
            f"{support_db:.0f} dB, as if they were {data_scale}s and {support_scale}s. If so, "
            f"pass --scale {data_scale} --support-read scale={support_scale}. If both are "
            "amplitudes, pass --scale amplitude --support-read scale=amplitude. In Python or a "
            "sweep file, set `scale` in the read options of each data set."
        )


def _measure_spans_db(dataset: Dataset) -> Float64Array:
    """Return dB spans of sampled `dataset` rows: peak - median, median - decile 1, median step."""
    indices = np.linspace(0, len(dataset) - 1, min(len(dataset), SAMPLE_ROW_COUNT), dtype=np.intp)
    spans = []
    for index in indices:
        (row,) = dataset.amplitudes(np.array([index]))
        if (levels_db := 20 * np.log10(row[row > 0])).size > 1:  # zeros are padding
            decile, median, peak = np.quantile(levels_db, (0.1, 0.5, 1))
            spans.append((peak - median, median - decile, np.median(np.abs(np.diff(levels_db)))))
    return np.array(spans)


@np.errstate(all="ignore")
def _is_doubled(wide: Float64Array, narrow: Float64Array) -> bool:
    """Return whether each median span of `wide` is about twice that of `narrow`.

    The peak spans of `wide` must also be atypical of `narrow`, whose classes may differ twofold.
    """
    ratios = np.median(wide, axis=0) / np.median(narrow, axis=0)
    is_in_limits = (ratios > SPAN_RATIO_LIMITS[0]) & (ratios < SPAN_RATIO_LIMITS[1])
    is_atypical = np.quantile(wide[:, 0], 0.25) > np.quantile(narrow[:, 0], 0.9)
    return bool(is_in_limits.all() and is_atypical)
