"""Export to OpenTelemetry. Its SDK is imported only if an OTEL_* variable enables a signal."""
