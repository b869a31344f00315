"""All SQL: the run store (one SQLite file per run directory) and the reply cache."""
