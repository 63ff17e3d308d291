"""The programs under examples/, and the library's tour, give the right results."""

import csv
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from examples import demo_site, shared_budget
from examples.demo_site import GUIDE, ORDERS, PRODUCTS
from tests.conftest import ROOT, missing
from tests.crawls import following, records, slow, titles, tree, until
from tests.test_docs import BROWSERS
from tests.typing import tour


@pytest.fixture
def origin():
    with demo_site.serve() as origin:
        yield origin


def run_example(name, *arguments, status=0, **environment):
    done = subprocess.run(
        [sys.executable, ROOT / "examples" / name, *arguments],
        env=os.environ | environment,
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def test_a_shop_to_csv():
    assert run_example("shop_to_csv.py") == "Wrote 9 products to products.csv\n"
    rows = rows_of("products.csv")
    assert {row["sku"]: (row["name"], float(row["price"])) for row in rows} == PRODUCTS


def test_a_product_without_a_price_is_reported(serve):
    site = serve({"/": '<a class="card" href="/a">A</a>', "/a": "<title>Sold out</title>"})
    said = run_example("shop_to_csv.py", site.url())
    assert f"Failed: {site.url('/a')}: the page shows no price" in said


def test_a_login_and_then_a_paged_api():
    assert run_example("login_then_api.py") == "Wrote 9 orders to orders.jsonl\n"
    assert records("orders.jsonl") == ORDERS
    stored = b"".join(path.read_bytes() for path in Path(".skitter").iterdir())
    assert b"/api/orders?page=3" in stored
    assert b"password" not in stored


def test_a_wrong_password_is_reported():
    assert "HTTP 401" in run_example("login_then_api.py", status=1, SHOP_PASSWORD="guess")
    assert not Path("orders.jsonl").exists()


def test_two_crawlers_index_every_page():
    said = run_example("shared_budget.py")
    listings = [f"Shop, page {number}" for number in (1, 2, 3)]
    expected = [*GUIDE.values(), *listings, *(name for name, _ in PRODUCTS.values())]
    assert sorted(re.findall("Indexed (.*)", said)) == sorted(expected)
    assert "/guide/: 8 pages, 0 failed" in said
    assert "/shop/: 12 pages, 0 failed" in said


async def test_two_crawlers_keep_to_one_budget_and_feel_the_backlog(serve, capsys, monkeypatch):
    async def late_indexer(backlog, index=shared_budget.index):
        await until(lambda: backlog.qsize() == 50)
        await index(backlog)

    monkeypatch.setattr(shared_budget, "index", late_indexer)
    site = serve({path: slow(0.01, page) for path, page in tree(25, fan=24).items()})
    await shared_budget.main(site.url("/0"), site.url("/1"))
    said = capsys.readouterr().out
    assert said.count("25 pages, 0 failed") == 2
    assert site.peak <= 4
    assert int(re.search(r"behind for (\d+)%", said)[1]) > 0


async def test_the_tour_of_one_page(origin):
    markdown, title, links, metadata, by_css, by_xpath = await tour.one_page(origin)
    assert "imaginary greenhouse controller" in markdown
    assert (title, by_css[0].text, by_xpath[0].text) == ("Fernlight",) * 3
    assert f"{origin}/guide/" in links
    assert metadata["language"] == "en"
    text = tour.without_network('<p>Read <a href="next">on</a>.</p>', f"{origin}/a/")
    assert text.strip() == f"Read [on]({origin}/a/next)."


async def test_the_tour_of_many_pages(origin, capsys):
    urls = [f"{origin}/guide/", f"{origin}/nowhere"]
    results = await tour.many_pages(urls)
    assert [(result.url, result.ok) for result in results] == [(urls[0], True), (urls[1], False)]
    printed = sorted(capsys.readouterr().out.splitlines())
    assert printed == [f"{urls[0]} Fernlight manual", f"{urls[1]} HTTP 404 Not Found"]


async def test_the_tour_of_typed_routes(origin):
    items = await tour.typed_routes(f"{origin}/shop/")
    expected = [{"sku": sku, "name": name} for sku, (name, _) in PRODUCTS.items()]
    assert sorted(items, key=lambda item: item["sku"]) == expected
    assert rows_of("products.csv") == items


async def test_the_tour_of_one_budget_with_a_browser(origin):
    if not any(map(shutil.which, BROWSERS)):
        missing("Chromium is not installed")
    blog = following()

    @blog.use
    async def require_rendering(ctx):
        assert "Tomatoes" in ctx.page.text

    shop, app = await tour.one_budget(tour.router, [f"{origin}/shop/"], blog, [f"{origin}/app/"])
    assert len(await shop.dataset.values()) == len(PRODUCTS)
    assert await titles(app) == ["Live readings"]
