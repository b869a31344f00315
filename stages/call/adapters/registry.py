"""The API adapters, by `Provider.api`."""

from stages.call.adapters.anthropic import AnthropicAdapter
from stages.call.adapters.base import ApiAdapter
from stages.call.adapters.chat_completions import ChatCompletionsAdapter
from stages.call.adapters.gemini import GeminiAdapter

ADAPTERS: dict[str, type[ApiAdapter]] = {
    "openai": ChatCompletionsAdapter,
    "anthropic": AnthropicAdapter,
    "gemini": GeminiAdapter,
}
