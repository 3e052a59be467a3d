"""OpenTelemetry traces. The library is an extra, and is not imported unless tracing is on."""
