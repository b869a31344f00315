"""The call stage: send a prompt to an LLM backend and return its reply."""
