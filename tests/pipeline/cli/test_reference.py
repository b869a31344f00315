"""The generated command reference."""

from docs.generate_commands import REFERENCE_PATH, render_reference


def test_command_reference_matches_help_texts():
    committed = REFERENCE_PATH.read_text(encoding="utf-8")

    assert committed == render_reference(), "Run `python docs/generate_commands.py`."
