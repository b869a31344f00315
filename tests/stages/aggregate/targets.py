"""Point-scatterer data, independent of the built-in simulator, with and without shortcuts."""

import numpy as np

from schemas.dataset import Dataset

CELL_COUNT = 256
PROFILES_PER_CLASS = 60


def make_target_dataset(rows, labels, **metadata):
    labels = np.asarray(labels).astype(str)
    return Dataset(name="test", rows=rows, fingerprint="", reading="", labels=labels, **metadata)


def simulate_echoes(
    rng,
    lengths=(70, 70, 70),
    scatterer_counts=(8, 8, 8),
    jitter=3,
    fluctuation=0.15,
    is_centred=True,
):
    """Return noiseless complex profiles and their classes, which differ only in shape."""
    profiles = []
    for length, scatterer_count in zip(lengths, scatterer_counts, strict=True):
        positions = np.append([0, length], rng.uniform(0, length, scatterer_count - 2))
        positions += (CELL_COUNT - length) / 2 if is_centred else 50
        positions = positions + rng.integers(-jitter, jitter + 1, (PROFILES_PER_CLASS, 1))
        amplitudes = rng.uniform(0.3, 1, scatterer_count) * rng.lognormal(
            0, fluctuation, (PROFILES_PER_CLASS, scatterer_count)
        )
        phases = np.exp(2j * np.pi * rng.random((PROFILES_PER_CLASS, scatterer_count)))
        pulses = np.exp(-0.5 * (np.arange(CELL_COUNT) - positions[..., None]) ** 2)
        profiles.append(np.einsum("ps,psc->pc", amplitudes * phases, pulses))
    return np.concatenate(profiles), np.repeat(np.arange(len(lengths)), PROFILES_PER_CLASS)


def add_noise(rng, profiles, sigma=0.03):
    noise = rng.normal(size=profiles.shape) + 1j * rng.normal(size=profiles.shape)
    return np.abs(profiles + sigma * noise)


def make_shortcut_free_profiles(rng, **shapes):
    profiles, labels = simulate_echoes(rng, **shapes)
    return add_noise(rng, profiles), labels


def make_unequal_lengths(rng, **shapes):
    return make_shortcut_free_profiles(
        rng, lengths=(30, 80, 160), scatterer_counts=(5, 9, 16), **shapes
    )


def make_peak_normalised_profiles(rng):
    rows, labels = make_unequal_lengths(rng)
    return rows / rows.max(axis=1, keepdims=True), labels


def make_random_gain(rng):
    rows, labels = make_unequal_lengths(rng)
    return rows * 10 ** rng.uniform(-1, 1, (len(rows), 1)), labels


def make_equal_snr(rng):
    profiles, labels = simulate_echoes(rng, lengths=(30, 80, 160), scatterer_counts=(5, 9, 16))
    return add_noise(rng, profiles, 0.1 * np.abs(profiles).std(axis=1, keepdims=True)), labels


def make_noiseless_profiles(rng):
    profiles, labels = simulate_echoes(rng, lengths=(30, 80, 160), scatterer_counts=(5, 9, 16))
    return np.abs(profiles), labels


def make_noise_floor_shortcut(rng):
    profiles, labels = simulate_echoes(rng)
    return add_noise(rng, profiles, 0.02 * 2.0 ** labels[:, None]), labels


def make_gain_shortcut(rng):
    rows, labels = make_shortcut_free_profiles(rng)
    return rows * 2.0 ** labels[:, None], labels


def make_echo_power_shortcut(rng):
    profiles, labels = simulate_echoes(rng)
    return add_noise(rng, profiles * 2.0 ** labels[:, None]), labels


def make_position_shortcut(rng):
    rows, labels = make_shortcut_free_profiles(rng)
    return np.array([np.roll(*pair) for pair in zip(rows, 25 * labels, strict=True)]), labels


def make_near_copy_shortcut(rng):
    rows, labels = make_shortcut_free_profiles(rng)
    row_indices = rng.permutation(np.repeat(np.arange(0, len(rows), 2), 2))
    return add_noise(rng, rows[row_indices], 0.002), labels[row_indices]


FAIR_GENERATORS = {
    "shapes differ": make_shortcut_free_profiles,
    "shapes differ, without fluctuation": lambda rng: make_shortcut_free_profiles(
        rng, fluctuation=0.0, jitter=0
    ),
    "3, 8 and 20 scatterers": lambda rng: make_shortcut_free_profiles(
        rng, scatterer_counts=(3, 8, 20)
    ),
    "lengths differ": make_unequal_lengths,
    "lengths differ, noses aligned": lambda rng: make_unequal_lengths(rng, is_centred=False),
    "lengths differ, peaks scaled to 1": make_peak_normalised_profiles,
    "lengths differ, random gain": make_random_gain,
    "lengths differ, equal SNR": make_equal_snr,
    "lengths differ, no noise": make_noiseless_profiles,
}
SHORTCUT_GENERATORS = {
    "noise 6 dB apart": (make_noise_floor_shortcut, "noise_floor"),
    "gain 6 dB apart": (make_gain_shortcut, "gain"),
    "echoes 6 dB apart, equal noise": (make_echo_power_shortcut, "gain"),
    "positions 25 cells apart": (make_position_shortcut, "position"),
    "every profile twice": (make_near_copy_shortcut, "near_copies"),
}
