"""Shared values for tests that call a MockProvider."""

from schemas.calls import Prompt
from schemas.models import Price

KEY = "sk-dummy/0123456789+abcdef"
APIS = ("openai", "anthropic", "gemini")
PROMPT = Prompt("You read radar.", "Candidate classes: F15, F22\n", "Query: 1 2 3", ("F15", "F22"))
PRICE = Price(input=1, output=2)
