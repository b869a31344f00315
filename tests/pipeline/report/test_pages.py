"""The report and inspection pages, rendered in Chromium."""

import asyncio
from pathlib import Path

import pytest

from tests.pipeline.helpers import run_hrrp
from tests.pipeline.report.helpers import (
    UNSAFE_LABELS,
    make_eval_report,
    make_sweep_report,
    read_csv_rows,
    save_unsafe_dataset,
)

expect = pytest.importorskip("playwright.async_api", reason="needs Playwright").expect
expect.set_options(timeout=60_000)

MARKUP = '<img src=x onerror=alert(2)> <a href="//example.invalid">b</a> <!--<script>'
INJECTED_ELEMENTS = "main img, main svg a, main a[href*='invalid']"
FITS_VIEWPORT = "() => document.documentElement.scrollWidth <= innerWidth"


@pytest.fixture
async def open_page(browser):
    """Yield a function that opens a file in `browser`; finally assert no errors or requests."""
    page = await browser.new_page(offline=True)
    errors, requests, opened_urls = [], [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda line: errors.append(line.text))
    page.on("dialog", lambda dialog: errors.append(dialog.message))
    page.on("request", lambda request: requests.append(request.url))

    async def open_file(path):
        opened_urls.append(Path.cwd().joinpath(path).as_uri())
        await page.goto(opened_urls[-1])
        return page

    yield open_file
    assert errors == []
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == opened_urls


async def wait_for_plots(page):
    plots = await page.locator(".plot:visible, #query-plot:visible").all()
    for plot in plots:
        await expect(plot.locator(".cartesianlayer .subplot").first).to_be_attached()
    return len(plots)


async def test_report_renders_offline_and_escapes_labels_and_replies(open_page, mock, llm):
    mock.answer = f"Predicted Target Class: Type1\nRationale: {MARKUP}"
    models = "--model", "matcher", *llm, "--price", "1,1", "--neutral-names"
    page = await open_page(
        await asyncio.to_thread(make_eval_report, save_unsafe_dataset(), *models)
    )

    await expect(page.locator("#query-list button")).to_have_count(24)
    assert await wait_for_plots(page) >= 7
    await page.get_by_label("Model").select_option("openai/mock")
    await page.locator("[data-filter=status]").select_option("wrong")
    await expect(page.locator("#query-list button")).to_have_count(8)
    await page.get_by_label("True class").select_option(UNSAFE_LABELS["short"])
    await expect(page.locator("#query-title")).to_contain_text(
        f"{UNSAFE_LABELS['short']} classified as"
    )
    await expect(page.locator("#query-texts pre").first).to_contain_text(MARKUP)
    await expect(page.locator("#query-plot")).to_contain_text("</script><img")
    await expect(page.locator("#query-plot")).to_contain_text(r"歼-20 \x1b[31m%{x} $a_b$")
    assert await page.locator(INJECTED_ELEMENTS).count() == 0

    async with page.expect_download() as download:
        await page.get_by_role("button", name="CSV").click()
    assert len(read_csv_rows(await (await download.value).path())) == 2

    await page.emulate_media(color_scheme="dark")
    background = page.locator("#query-plot .main-svg").first
    await expect(background).to_have_css("background-color", "rgb(22, 28, 37)")
    await page.set_viewport_size({"width": 380, "height": 800})
    await page.wait_for_function(FITS_VIEWPORT)


async def test_configuration_link_switches_results_and_queries(open_page, data, mock):
    sweep = f"""data = ["aircraft.npz"]
        episodes = 2
        grid = {{shots = [0, 2]}}
        models = [{{name = "openai/mock", base_url = "{mock.get_base_url()}"}}]"""
    page = await open_page(await asyncio.to_thread(make_sweep_report, sweep))
    await expect(page.locator("#query-note")).to_have_text("This episode has no supports.")

    await page.get_by_role("link", name="3-way 2-shot").click()

    await expect(page.locator("#results h2:visible")).to_contain_text("2-shot")
    await expect(page.locator("#query-plot")).to_contain_text("other supports")
    assert await wait_for_plots(page) >= 5


async def test_inspection_page_renders_every_class_and_cue(open_page):
    await asyncio.to_thread(run_hrrp, "inspect", save_unsafe_dataset(), "--out", "page.html")
    page = await open_page("page.html")

    assert await wait_for_plots(page) == 6
    await expect(page.get_by_text(UNSAFE_LABELS["long"])).to_be_visible()
    assert await page.locator(INJECTED_ELEMENTS).count() == 0
