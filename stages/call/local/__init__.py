"""The backend for `local/` models, which run from their weights."""
