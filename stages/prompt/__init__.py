"""Prompt construction: encodings of profiles as text, and the templates around them."""
