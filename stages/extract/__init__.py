"""Feature extraction: range profiles, noise floor, detection, scattering centres, envelopes."""
