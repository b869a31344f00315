"""One reader per file format: from bytes to the named arrays and tables of `content`."""
