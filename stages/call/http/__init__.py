"""The backend for models behind an HTTP API."""
