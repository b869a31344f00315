"""Results and comparisons, computed from a run store, and their text formatting."""
