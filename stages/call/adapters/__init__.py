"""API adapters and endpoints: request and response formats, URLs and API keys. No I/O."""
