"""The parts of a prompt that are the same for every episode."""

from schemas.calls import ANSWER_CUE, NONE_OF_THESE
from schemas.settings import PromptPart, Settings
from stages.prompt.encoding import Encoding

SYSTEM = (
    "You are a radar analyst who recognises targets from high-resolution range profiles. "
    "Decide from the data given, and say briefly why."
)
TASK = "Task: name the class of the target in the query, a radar range profile."
OPEN_SET = f'The target may belong to no class given here. In that case, answer "{NONE_OF_THESE}".'
BACKGROUND = (
    "A high-resolution range profile (HRRP) is the strength of a target's echo along the radar's "
    "line of sight, in range cells. It changes with the viewing angle, so profiles of one class "
    "are alike but not equal."
)
STEPS = (
    "Steps:\n"
    "1. Note the query's length and the spacing and strength of its main returns.\n"
    "2. Compare these with {reference}.\n"
    "3. Choose the class that fits best, and check it against the runner-up."
)
CITATION_PLACEHOLDER = "<the listed query returns you relied on>"
CANDIDATES = "Candidate classes: "
QUESTION = "Which class is the query?"


def render_instructions(settings: Settings, encoding: Encoding, has_supports: bool) -> str:
    """Return the start of the user message: the task, and the parts not in `settings.omit`."""
    reference = "the labelled supports" if has_supports else "what you know of each class"
    parts: dict[PromptPart, str] = {
        "background": f"{BACKGROUND} {encoding.legend}".rstrip(),
        "steps": STEPS.format(reference=reference),
        "format": _render_reply_format(settings.structured, encoding.cites),
    }
    task = f"{TASK} {OPEN_SET}" if settings.open_set else TASK
    sections = [text for part, text in parts.items() if part not in settings.omit]
    if settings.structured and "format" in settings.omit:
        sections.append("Reply in json.")  # JSON mode requires the word "json" in the prompt
    return "\n\n".join([task, *sections])


def _render_reply_format(is_structured: bool, requests_citations: bool) -> str:
    if is_structured:
        return (
            "Reply with one json object:\n"
            '{"class": "<one class name>", "rationale": "<one to three sentences>", '
            f'"returns": [{CITATION_PLACEHOLDER if requests_citations else ""}]}}'
        )
    lines = (
        f"Reply in this form:\n{ANSWER_CUE} <one class name>\nRationale: <one to three sentences>"
    )
    return f"{lines}\nReturns used: {CITATION_PLACEHOLDER}" if requests_citations else lines
