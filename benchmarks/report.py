"""Benchmark of the report of 100,000 calls: build time, size, and load time in Chromium.

python -m benchmarks.report [DIRECTORY]

The calls go to a mock provider. With DIRECTORY, the runs are kept and reused.
"""

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from benchmarks.hrrp_command import format_target_status, start_command, wait_for_json
from benchmarks.provider import ModelBehaviour, start_provider

CALL_COUNT = 100_000
ROUND_COUNT = 3
REPLY = (
    "Predicted Target Class: Type1\nRationale: "
    + "The spacing of the strongest returns, and the target's length, fit this support best. " * 4
    + "\nReturns: 20, 31, 45"
)
TIMING_SCRIPT = """window.timings = new Promise((resolve) => {
    new MutationObserver((_, observer) => {
        if (!document.querySelector(".main-svg")) return;
        observer.disconnect();
        const [paint] = performance.getEntriesByName("first-contentful-paint");
        const [{ loadEventEnd }] = performance.getEntriesByType("navigation");
        resolve([Math.max(paint?.startTime ?? performance.now(), loadEventEnd), performance.now()]);
    }).observe(document, { childList: true, subtree: true });
})"""
SCENARIOS = {
    "1 model": (1, "", 1),
    "25 models x 12 configurations": (25, "shots = [1, 3, 5]\nsnr_db = [0, 5, 10, 15]", 12),
}


def make_run(run: Path, model_count: int, grid: str, configuration_count: int) -> None:
    with start_provider(default=ModelBehaviour(text=REPLY)) as provider:
        entries = [
            f'[[models]]\nname = "openai/mock-{n}"\nbase_url = "{provider.base_url}"\n'
            f"price = [{0.1 * (n + 1):.1f}, 1]\n"
            for n in range(model_count)
        ]
        episode_count = -(-CALL_COUNT // (3 * model_count * configuration_count))
        header = f'data = ["simulated:500"]\nepisodes = {episode_count}\nneutral_names = true\n'
        sweep = run.with_suffix(".toml")
        sweep.write_text(f"{header}[grid]\n{grid}\n{''.join(entries)}")
        wait_for_json(start_command("sweep", sweep, "--no-cache", "--out", run))


def time_report_command(run: Path) -> tuple[float, int]:
    start_time = time.perf_counter()
    results = wait_for_json(start_command("report", run))["results"]
    return time.perf_counter() - start_time, sum(result["finished"] for result in results)


def time_page_load(page: Path, chromium: str) -> tuple[float, float]:
    """Return the seconds from opening `page` until tables are painted and a figure is rendered."""
    with sync_playwright() as driver:
        tab = driver.chromium.launch(executable_path=chromium).new_page()
        tab.add_init_script(TIMING_SCRIPT)
        tab.goto(page.resolve().as_uri())
        load_ms, render_ms = tab.evaluate("window.timings")
        return load_ms / 1e3, render_ms / 1e3


def measure_report(title: str, run: Path) -> None:
    durations_s, call_counts = zip(
        *(time_report_command(run) for _ in range(ROUND_COUNT)), strict=True
    )
    build_s, megabytes = statistics.median(durations_s), (run / "report.html").stat().st_size / 1e6
    print(f"{title}, {call_counts[0]:,} calls")
    print(f"  built in {build_s:.1f} s (target: under 10): {format_target_status(build_s < 10)}")
    print(f"  {megabytes:.1f} MB (target: under 15): {format_target_status(megabytes < 15)}")
    if chromium := shutil.which("chromium"):
        page = run / "report.html"
        rounds = [time_page_load(page, chromium) for _ in range(ROUND_COUNT)]
        load_s, render_s = map(statistics.median, zip(*rounds, strict=True))
        print(f"  tables shown in {load_s:.2f} s (target: 2): {format_target_status(load_s <= 2)}")
        print(f"  first figure rendered at {render_s:.2f} s")
    else:
        print("  not loaded: Chromium is not on the PATH")


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(sys.argv[1] if sys.argv[1:] else temporary_directory)
        directory.mkdir(parents=True, exist_ok=True)
        for title, (model_count, grid, configuration_count) in SCENARIOS.items():
            run = directory / f"{model_count}x{configuration_count}"
            if not run.exists():
                make_run(run, model_count, grid, configuration_count)
            measure_report(title, run)


if __name__ == "__main__":
    main()
