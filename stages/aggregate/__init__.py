"""The aggregation of answers: metrics, intervals, paired tests, shortcut audit and track fusion."""
