"""Prompt token counts, accuracy from the digit rows alone, and CPU time to build and parse.

    python -m benchmarks.prompts [MEASURED_DATA]

Counting tokens needs the extra `local`, and downloads two tokenizers.
"""

import argparse
import re
import time
import timeit
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from transformers import AutoTokenizer

from schemas.calls import ANSWER_CUE, Prompt, Reply
from schemas.dataset import Dataset
from schemas.episodes import Block
from schemas.reading import ReadOptions
from schemas.settings import Settings
from stages.extract.centres import find_centres
from stages.extract.spectrum import convert_to_range_domain
from stages.ingest.episodes.conditions import apply_conditions
from stages.ingest.episodes.sampler import EpisodeSampler
from stages.ingest.files.loading import read_dataset
from stages.ingest.simulator import simulate_aspect_grid
from stages.match.matcher import match_block
from stages.parse import parse_reply
from stages.prompt.builder import PromptBuilder

TOKENIZERS = ("HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2")
EPISODES_PER_BLOCK = 32
BLOCK_COUNT = 10


def iter_cases(measured_path: str | None) -> Iterator[tuple[str, Dataset, Settings]]:
    datasets = [
        ("simulated", convert_to_range_domain(simulate_aspect_grid(), ReadOptions()), "plain")
    ]
    if measured_path:
        measured = read_dataset(measured_path, ReadOptions())
        datasets += [
            ("measured", measured, "plain"),
            ("measured, controlled", measured, "controlled"),
        ]
    for name, data, protocol in datasets:
        for shots in (1, 5):
            settings = Settings.model_validate({"shots": shots, "protocol": protocol})
            yield f"{name}, {shots}-shot", apply_conditions(data, settings), settings


def measure_cpu_us(function: Callable[[], object], call_count: int) -> float:
    return 1e6 * timeit.timeit(function, timer=time.process_time, number=call_count) / call_count


def build_prompts(
    blocks: list[Block], settings: Settings, resolution_m: float | None
) -> tuple[list[Prompt], float]:
    """Return the prompt of every query in `blocks`, and the mean build time in microseconds."""
    builder = PromptBuilder(settings, resolution_m)
    prompts, total_us = [], 0.0
    for block in blocks:
        matches = match_block(block) if builder.needs_matches else None
        centres = find_centres(block.amplitudes, settings)
        build = partial(builder.build_prompts, block, centres, matches)
        prompts += [prompt for episode in build() for prompt in episode]
        total_us += measure_cpu_us(build, call_count=3)
    return prompts, total_us / len(prompts)


def classify_by_digits(prompt: Prompt) -> str:
    """Return the class in `prompt` with the highest support-query cosine of aligned digits."""
    supports = re.findall(r"^Support .*: ([\d ]+)", prompt.shared, re.MULTILINE)
    similarities = {}
    for number, name, query in re.findall(r"onto (\d+), class (.*): ([\d ]+)", prompt.query):
        a, b = (
            np.array([*row.replace(" ", "")], int) for row in (supports[int(number) - 1], query)
        )
        similarities[name] = a @ b / max(np.linalg.norm(a) * np.linalg.norm(b), 1)
    return max(similarities, key=similarities.__getitem__)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measured_path", nargs="?")
    measured_path = parser.parse_args().measured_path
    tokenizers = {name: AutoTokenizer.from_pretrained(name) for name in TOKENIZERS}
    for case, data, settings in iter_cases(measured_path):
        sampler = EpisodeSampler(data, settings)
        numbers = np.arange(BLOCK_COUNT * EPISODES_PER_BLOCK).reshape(BLOCK_COUNT, -1).tolist()
        blocks = [sampler.draw_block(row) for row in numbers]
        paper_settings = settings.model_copy(update={"prompt": "paper"})
        paper, paper_us = build_prompts(blocks, paper_settings, data.resolution_m)
        evidence, evidence_us = build_prompts(blocks, settings, data.resolution_m)
        print(f"{case}: {len(paper)} queries")
        print(f"  us/query: paper {paper_us:.0f} (target 20), evidence {evidence_us:.0f} (100)")
        for name, tokenizer in tokenizers.items():
            texts = [prompt.system + prompt.shared + prompt.query for prompt in evidence + paper]
            lengths = tokenizer(texts, return_length=True, verbose=False)["length"]
            counts = np.reshape(lengths, (2, -1))
            ratios = counts[0] / counts[1]
            print(
                f"  {name}: evidence {counts[0].mean():.0f} tokens, paper {counts[1].mean():.0f}; "
                f"longer in {(ratios > 1).mean():.1%}, worst {ratios.max():.2f}x (target 1)"
            )
        labels = [label for block in blocks for e in block.episodes for label in e.truths]
        is_correct = np.equal(list(map(classify_by_digits, evidence)), labels)
        print(f"  accuracy from the digits alone: {is_correct.mean():.0%}")

    prompt = evidence[0]
    rationale = "Two strong returns 14 cells apart and a weak tail fit this class best. " * 2
    text = f"{ANSWER_CUE} {prompt.choices[0]}\nRationale: {rationale}\nReturns used: 12, 26, 40"
    parse_us = measure_cpu_us(partial(parse_reply, Reply("stop", text), prompt), 50_000)
    print(f"us to parse a well-formed reply: {parse_us:.1f} (target 5)")


if __name__ == "__main__":
    main()
