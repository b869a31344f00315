"""Episode sampling: row selection, leakage prevention and added noise."""
