"""Classifiers that need no LLM: their interface and registry, the matcher and the baselines."""
