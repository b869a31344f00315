"""Compares this pipeline with other libraries: `python -m benchmarks.peers --help`."""
