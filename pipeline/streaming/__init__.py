"""Live streams: a classifier labels every profile, and an LLM emits a `verdict` event per call."""
