import base64
import csv
import gzip
import io
import json
from pathlib import Path

import duckdb
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from warcio.archiveiterator import ArchiveIterator

from skitter.errors import OutputError
from skitter.storage.export import export, parquet
from tests.export.sources import page, source

scalars = st.none() | st.booleans() | st.integers() | st.text()
values = st.recursive(
    scalars | st.floats(allow_nan=False, allow_infinity=False),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=5,
)
items = st.lists(st.dictionaries(st.text(max_size=3), values, max_size=4), max_size=6)


def csv_rows(name="out.csv"):
    with Path(name).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def parquet_table(name="out.parquet"):
    with duckdb.connect() as database:
        table = database.read_parquet(name)
        return dict(zip(table.columns, map(str, table.types), strict=True)), table.fetchall()


@given(items)
async def test_json_forms_keep_every_value(items):
    assert (await export(source(items), "out.json")).count == len(items)
    assert json.loads(Path("out.json").read_bytes()) == items
    assert (await export(source(items), "out.jsonl")).count == len(items)
    assert [json.loads(line) for line in Path("out.jsonl").read_bytes().splitlines()] == items


async def test_fields_and_keep_choose_what_every_format_shows():
    records = source([{"a": 1, "b": "x", "c": 3}, {"a": 2, "skip": 1}, {"a": 3}])
    for name in ("out.json", "out.jsonl", "out.csv", "out.parquet"):
        result = await export(records, name, fields=["b", "a"], keep=lambda i: b"skip" not in i)
        assert result.count == 2
    assert Path("out.jsonl").read_text() == '{"b":"x","a":1}\n{"a":3}\n'
    assert json.loads(Path("out.json").read_text()) == [{"b": "x", "a": 1}, {"a": 3}]
    assert csv_rows() == [["b", "a"], ["x", "1"], ["", "3"]]
    assert parquet_table() == ({"b": "VARCHAR", "a": "BIGINT"}, [("x", 1), (None, 3)])


async def test_csv_has_the_columns_of_all_items():
    first = {"a": 'é, "b"\r\nc', "n": -1.5, "yes": True}
    await export(source([first, {}, {"late": {"k": [1, None]}, "n": 10**30}]), "out.csv")
    assert csv_rows() == [
        ["a", "n", "yes", "late"],
        ['é, "b"\r\nc', "-1.5", "true", ""],
        ["", "", "", ""],
        ["", str(10**30), "", '{"k":[1,null]}'],
    ]


@pytest.mark.parametrize(
    "text", ["=1+1", "+1", "-2+3", "@SUM(A1)", "\t=1", "\r=1", " \n=1", "＝1", "- item", "-1\n=2"]
)
async def test_no_cell_or_header_becomes_a_formula(text):
    await export(source([{text: text, "number": -5, "price": "-5.25"}]), "out.csv")
    assert csv_rows() == [[f"'{text}", "number", "price"], [f"'{text}", "-5", "-5.25"]]


@pytest.mark.parametrize(
    ("column", "kind", "read"),
    [
        ([1, None, 2**60], "BIGINT", [1, None, 2**60]),
        ([1, 2, 2.5], "DOUBLE", [1.0, 2.0, 2.5]),
        ([2**53 + 1, 0.5], "VARCHAR", ["9007199254740993", "0.5"]),
        ([2**70], "VARCHAR", [str(2**70)]),
        ([True, False], "BOOLEAN", [True, False]),
        ([True, 1], "VARCHAR", ["true", "1"]),
        ([1, 2, "three"], "VARCHAR", ["1", "2", "three"]),
        ([[], ["a", "b"], None], "VARCHAR[]", [[], ["a", "b"], None]),
        ([["a"], [1], {"k": {}}], "VARCHAR", ['["a"]', "[1]", '{"k":{}}']),
        ([None], "VARCHAR", [None]),
    ],
)
async def test_a_parquet_column_holds_all_its_values(column, kind, read):
    await export(source([{"v": value} for value in column]), "out.parquet")
    assert parquet_table() == ({"v": kind}, [(value,) for value in read])


@pytest.mark.parametrize("count", [0, 1, 50])
async def test_parquet_keeps_rows_across_row_groups(count, monkeypatch):
    monkeypatch.setattr(parquet, "_ROW_GROUP_BYTES", 100)
    await export(source([{"n": n} for n in range(count)]), "out.parquet")
    assert parquet_table()[1] == [(n,) for n in range(count)]


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
async def test_a_table_refuses_endless_columns(name):
    with pytest.raises(OutputError, match="different fields"):
        await export(source([{f"k{n}": 1} for n in range(17_000)], 1000), name)


@pytest.mark.parametrize("name", ["out.warc.gz", "out.warc"])
async def test_warc_holds_the_decoded_body_under_true_headers(name):
    content = b"<p>\xff\x00\r\n\r\nWARC/1.1\r\n"
    headers = [
        ["content-type", "text/html"],
        ["Content-Encoding", "gzip"],
        ["transfer-encoding", "chunked"],
        ["content-length", "3"],
        ["x-note", "a\r\nInjected: 1"],
        ["bad\r\nname", "1"],
    ]
    response = {"headers": headers, "body": base64.b64encode(content).decode()}
    record = page("/é", status=200, fetched_at="2025-03-04T06:06:07+01:00", response=response)
    assert (await export(source([record] * 3), name, fields=["url"])).count == 3
    kinds = []
    with Path(name).open("rb") as file:
        for read in ArchiveIterator(file, check_digests="raise"):
            kinds.append(read.rec_type)
            payload = read.content_stream().read()
            assert read.digest_checker.passed
            if read.rec_type == "response":
                assert payload == content
                assert read.rec_headers["WARC-Target-URI"] == "https://a.test/%C3%A9"
                assert read.rec_headers["WARC-Date"] == "2025-03-04T05:06:07Z"
                assert read.http_headers.get_statuscode() == "200"
                assert read.http_headers["Content-Length"] == str(len(content))
                assert read.http_headers["X-Archive-Orig-Content-Encoding"] == "gzip"
                for absent in ("Content-Encoding", "Transfer-Encoding", "Injected", "name"):
                    assert absent not in read.http_headers
    assert kinds == ["warcinfo", "response", "response", "response"]
    raw = Path(name).read_bytes()
    assert (gzip.decompress(raw) if name.endswith("gz") else raw).startswith(b"WARC/1.1\r\n")


async def test_llms_txt_lists_pages_by_section_and_titles_stay_text():
    title = "B](https://evil.test) <b>*x*\n# snake_case &amp;"
    pages = [
        page("/guide/b(1)", "Second", title=title),
        page("/", "First\n", title="Home", metadata={"description": "About us"}),
        page("/guide/a", title=None),
    ]
    assert (await export(source(pages), "site/llms.txt")).count == 3
    assert MarkdownIt().render(Path("site/llms.txt").read_text()).replace("\n", "") == (
        "<h1>Home</h1><blockquote><p>About us</p></blockquote>"
        '<h2>a.test</h2><ul><li><a href="https://a.test/">Home</a>: About us</li></ul>'
        '<h2>a.test/guide</h2><ul><li><a href="https://a.test/guide/a">https://a.test/guide/a</a>'
        '</li><li><a href="https://a.test/guide/b(1)">'
        "B](https://evil.test) &lt;b&gt;*x* # snake_case &amp;amp;</a></li></ul>"
    )
    full = Path("site/llms-full.txt").read_text()
    assert full.startswith(
        "# Home\n\nSource: <https://a.test/>\n\nFirst\n\n# https://a.test/guide/a"
    )
    assert full.endswith("Source: <https://a.test/guide/b(1)>\n\nSecond\n\n")


@given(st.lists(st.lists(st.text('a ,"\r\n\0é;'), min_size=2, max_size=2)), st.integers(1, 2))
async def test_csv_is_what_the_csv_module_writes(rows, width):
    names = ["a", "b,"][:width]
    rows = [[cell and f"x{cell}" for cell in row[:width]] for row in rows]  # No formulas.
    await export(source([dict(zip(names, r, strict=True)) for r in rows]), "out.csv", fields=names)
    expected = io.StringIO()
    csv.writer(expected).writerows([names, *rows])
    assert Path("out.csv").read_bytes() == expected.getvalue().encode()
