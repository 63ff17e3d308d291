"""The dashboard, in Chromium."""

import re

import pytest
from playwright.async_api import async_playwright, expect

from tests.browser.helpers import browser_program
from tests.servers import html

SCRIPT = "<script>window.ran = 1</script><img src=x onerror='window.ran = 1'>"
expect.set_options(timeout=30_000)


@pytest.fixture
async def page(chromium, service):
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=browser_program())
        page, troubles = await browser.new_page(), []
        page.on("pageerror", lambda error: troubles.append(error))
        page.on("console", lambda said: "Failed to load" in said.text or troubles.append(said.text))
        page.on("request", lambda to: to.url.startswith(service.url) or troubles.append(to.url))
        await page.goto(service.url)
        yield page
        await browser.close()
    assert not troubles


async def sign_in(page, token):
    await page.fill("#token", token)
    await page.press("#token", "Enter")


async def test_it_shows_the_work_and_cancels_a_job(page, service, site, serve, door):
    await sign_in(page, "wrong")
    await expect(page.get_by_role("alert")).to_have_text("That token is not valid.")
    service.ann.crawl(site.url("/guide/"))
    service.bob.start(site.url("/" + "long" * 100 + "/"))
    stuck = service.bob.start(serve({"/": door}).url())
    await sign_in(page, "operator-token")
    await expect(page.locator("#done")).to_have_text("4")
    await expect(page.locator("#jobs tr", has_text="ann")).to_contain_text("completed")
    await expect(page.locator("#hosts")).to_contain_text(f"127.0.0.1:{site.port}")
    await expect(page.locator("#errors")).to_contain_text("/guide/gone")
    await expect(page.locator("#memory-chart polyline")).to_have_attribute(
        "points", re.compile(" ")
    )
    await page.set_viewport_size({"width": 360, "height": 740})
    assert await page.locator("html").evaluate("root => root.scrollWidth") == 360
    page.on("dialog", lambda dialog: dialog.accept())
    await page.locator(f"[data-job='{stuck[-36:]}']").click()
    assert service.bob.finish(stuck)["status"] == "cancelled"


async def test_a_page_whose_title_is_a_script_shows_as_text(page, serve):
    escaped = SCRIPT.replace("<", "&lt;")
    site = serve({"/": html(escaped, text=f"<code>{escaped}</code> is what a hostile page says.")})
    await sign_in(page, "ann-token")
    await expect(page.locator("#connection")).to_have_text("monitoring is for the operator")
    await page.fill("#url", site.url())
    await page.press("#url", "Enter")
    await expect(page.locator("#result-title")).to_have_text(SCRIPT)
    await expect(page.locator("#result-text")).to_contain_text(SCRIPT)
    await page.fill("#url", f"file:{SCRIPT}")
    await page.press("#url", "Enter")
    await expect(page.locator("#result-about")).to_contain_text("<script>")
    assert await page.locator("main script, main img").count() == 0
    assert await page.locator("html").evaluate("() => window.ran") is None
