"""The ingest stage: files, live sources, the simulator and episode sampling."""
