"""Small sites that have tripped other crawlers. Each case in cases.json says why it matters."""

import base64
import gzip
import json
from pathlib import Path

import pytest

import skitter
from tests.crawls import QUICK
from tests.servers import Reply

CASES = json.loads(Path(__file__).with_name("cases.json").read_bytes())


def reply_for(route, origin):
    body = route.get("body", "").replace("{origin}", origin).encode()
    body = base64.b64decode(route.get("body_b64", "")) or body
    headers = {k: v.replace("{origin}", origin) for k, v in route.get("headers", {}).items()}
    return Reply(gzip.compress(body) if route.get("gzip") else body, route["status"], headers, None)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
async def test_case(serve, case):
    site, expect = serve(), case["expect"]
    site.routes |= {target: reply_for(r, site.origin) for target, r in case["routes"].items()}
    start = site.url(case["start"])
    crawler = skitter.Crawler(skitter.PageRouter(), retry=QUICK)
    pages = await (await crawler.run(start, scope="path", sitemaps=True)).dataset.values()
    markdown = "".join(page["markdown"] for page in pages if page["requested_url"] == start)
    assert [text for text in expect["markdown_has"] if text not in markdown] == []
    assert [text for text in expect["markdown_lacks"] if text in markdown] == []
    assert set(expect["visits"]) <= set(site.targets)
    assert not set(expect["never_visits"]) & set(site.targets)
