"""Converts options and sweep files to datasets, tasks, trials and cost estimates."""
