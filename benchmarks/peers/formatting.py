"""Prints measurements and their targets."""

from collections.abc import Sequence
from statistics import median

from benchmarks.hrrp_command import format_target_status


def print_heading(text: str) -> None:
    print(f"\n{text}", flush=True)


def print_row(name: str, text: str) -> None:
    print(f"  {name:<34} {text}", flush=True)


def format_median(values: Sequence[float], unit: str, decimals: int = 2) -> str:
    """Format the median of `values`, followed by their range if there are several."""
    text = f"{median(values):,.{decimals}f} {unit}"
    if len(values) == 1:
        return text
    return f"{text} ({min(values):,.{decimals}f} to {max(values):,.{decimals}f})"


def print_max_ratio(name: str, ratio: float, max_ratio: float) -> None:
    status = format_target_status(0 < ratio <= max_ratio)  # A negative ratio is noise.
    print_row(name, f"{ratio:#.3g}x, target at most {max_ratio:g}x: {status}")


def print_min_ratio(name: str, ratio: float, min_ratio: float) -> None:
    status = format_target_status(ratio >= min_ratio)
    print_row(name, f"{ratio:.2f}x, target at least {min_ratio:g}x: {status}")


def print_durations(name: str, durations_s: Sequence[float], max_s: float) -> None:
    status = format_target_status(median(durations_s) < max_s)
    print_row(name, f"{format_median(durations_s, 's')}, target under {max_s:g} s: {status}")
