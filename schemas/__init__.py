"""Messages and settings. No I/O, and no imports from the other two packages."""
