import pytest

from pipeline import Entrant
from stages.ingest.live.authentication import TOKEN_VARIABLE
from tests.pipeline.streaming.helpers import (
    get_answers,
    get_counts,
    make_message,
    make_unknown_profile,
    start_stream,
)

playwright = pytest.importorskip("playwright.async_api", reason="needs Playwright")
expect = playwright.expect
expect.set_options(timeout=60_000)

MARKUP = "<img src=x onerror=alert(1)>"
COUNT_COLOURS = """canvas => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return new Set(new Uint32Array(data.buffer)).size;
}"""


async def test_dashboard_renders_untrusted_text_safely_and_enrols_track(browser, mock, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, "secret")
    mock.answer = f"Predicted Target Class: long\nRationale: Look at {MARKUP} here."
    model = Entrant(name="openai/mock", base_url=mock.get_base_url(), price=(1, 1))
    page = await browser.new_page(http_credentials={"username": "", "password": "secret"})
    errors, requests = [], []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda line: errors.append(line.text))
    page.on("request", lambda request: requests.append(request.url))
    async with start_stream(model=model, ui=True) as live:
        url = live.events[0]["dashboard"]
        await page.goto(url)
        live.send_messages(
            make_message("long", track=MARKUP),
            {"track": "x", "profile": make_unknown_profile()},
            "bad",
        )

        await expect(page.locator("#track-name")).to_have_text(MARKUP)
        await expect(page.locator("#support-name")).to_have_text("Best support: long")
        await expect(page.locator("#verdicts")).to_contain_text(MARKUP)
        await expect(page.locator("#statistics")).to_contain_text("Rejected1")
        await expect(page.locator("#phases")).to_contain_text("first_byte")
        for plot in ("#waterfall", "#overlay", "#history"):
            assert await page.locator(plot).evaluate(COUNT_COLOURS) > 20
        assert await page.locator("main img").count() == 0

        await page.locator(".track").nth(1).click()
        await expect(page.locator("#track-name")).to_have_text("x")
        await page.get_by_label("Class name").fill("comb")
        await page.get_by_role("button", name="Enrol this track").click()
        await expect(page.locator("#enrolled")).to_contain_text("comb")
        live.send_messages({"track": "x", "profile": make_unknown_profile(1)})
        await expect(page.locator("#decision")).to_contain_text("comb")

        await page.set_viewport_size({"width": 400, "height": 800})
        assert await page.evaluate("document.documentElement.scrollWidth") <= 400
        assert not errors
    await expect(page.locator("#state")).to_contain_text("ended")
    assert all(request.startswith(url) for request in requests)
    assert get_answers(live.events)[-1]["label"] == "comb"


async def test_cross_origin_page_can_neither_send_nor_read(browser, mock):
    script = """async ([tcp, ui, body]) => {
        const post = { method: "POST", mode: "no-cors", body };
        await Promise.allSettled([fetch(tcp, post), fetch(ui + "api/enrol", post)]);
        return fetch(ui + "api/view").then((reply) => reply.text(), () => "blocked");
    }"""
    page = await browser.new_page()
    await page.goto(mock.get_base_url())
    async with start_stream("tcp://127.0.0.1:0", ui=True) as live:
        targets = [f"http://127.0.0.1:{live.port}", live.events[0]["dashboard"]]
        response_text = await page.evaluate(script, [*targets, '{"track": "a", "profile": [1]}\n'])
        await live.wait_for_event("refused", 3)

    assert response_text == "blocked"
    assert get_counts(live.events[-1]) == (0, 0, 0)


@pytest.mark.parametrize("track", ["x", 2**60 + 1])
async def test_dashboard_after_track_restart_enrols_selected_track(browser, track):
    page = await browser.new_page()
    async with start_stream(ui=True, max_tracks=2) as live:
        await page.goto(live.events[0]["dashboard"])
        live.send_messages(
            make_message("long"), {"track": track, "profile": make_unknown_profile()}
        )
        await page.locator(".track").nth(1).click()
        await page.get_by_label("Class name").fill("comb")

        live.send_messages(make_message("long"), {"track": "empty", "profile": [0.0] * 128})
        await expect(page.locator("#enrol-track")).to_have_text(f"Track {track} (ended)")
        await expect(page.locator("#enrol button")).to_be_disabled()
        await expect(page.locator(".track").nth(2)).to_contain_text("no target")
        live.send_messages(
            make_message("long"), {"track": track, "profile": make_unknown_profile(1)}
        )
        await expect(page.locator("#enrol-track")).to_have_text(f"Track {track}")
        await page.locator("#enrol button").click()

        assert (await live.wait_for_event("enrolled"))["track"] == track
        await expect(page.locator("#enrolled")).to_contain_text(f"comb from track {track}")
        await expect(page.locator("#events")).to_contain_text(f"comb from track {track}")
