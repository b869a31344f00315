"""Logs, progress, traces, bottleneck diagnosis and export to OpenTelemetry."""
