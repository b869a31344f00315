"""Live sources, one file per URL scheme, with their message formats and authentication."""
