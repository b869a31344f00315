"""Inference of profiles, layout, labels and metadata from the content of a file."""
