import csv
import io
import os
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from skitter.routing.url_lists import MAX_LINE_CHARS, BadLine, read_urls

A, B = "https://a.test/x", "https://b.test/y"


def read(content):
    """The URLs, with the number of each bad line in its place."""
    Path("list").write_bytes(content.encode() if isinstance(content, str) else content)
    return [item.number if isinstance(item, BadLine) else item for item in read_urls("list")]


@pytest.mark.parametrize(
    "content",
    [
        f"{A}\n{B}",
        f"\ufeff# list, of mine\r\n\r\n  {A}  # first, best\r\n#{A}2\r\n{B}#part\r\n",
        f"{A}\r{B}\r",
        f'- <{A}>\n2. "{B}"\n',
        "a.test/x\nb.test/y\n",
        f"My pages\n\nURL\n{A}\n{B}\n",
        f"url,title\n{A},One\n{B},Two\n",
        f'"Name","Page URL"\n"Smith, J.",{A}\nshop.io,"{B}"\n',
        f"sep=;\nReport;;\n;;\nPreis;Adresse;Notiz\n1,5;{A};a, b\n;;\n2,5;{B};\n",
        f"Links of mine,\nSource:,https://c.test/\n\nname,url\none,{A}\ntwo,{B}\n",
        f"#\tLink\n1\t{A}\n# off\t{A}2\n2\t{B}\n",
        f"image_url,url\n{B},{A}\n{A},{B}\n",
        f"website,logo\na.test/x,{B}\nb.test/y,{A}\n",
        f'note,url\n"two\n# lines\n{B}",{A}\nnote,url\nx,{B}\n',
        f'note,url\n"stray,{A}\nx,{B}\n',
        f"{A}\nurl,title\n{B},Two\n",
        f"one,{A}\ntwo,{B}\n",
        f"{A}\tOne\n{B}\tTwo\n",
        f"{A},Page one\n{B},Two\n",
        f"{A},\n{B},\n",
        f"{A}, One\n{B}, Two\n",
        f"name, url\none, {A}\ntwo, {B}\n",
    ],
)
def test_the_forms_that_people_have(content):
    assert read(content) == [A, B]


@pytest.mark.parametrize(
    "urls",
    [
        [f"{A}/Washington,_D.C."],
        [f"{A},1", B],
        [A, f"{B},1", f"{B},2"],
        [f"{A}?ids=1,2", f"{B}?ids=3,4"],
        [f"{A}/@1.5,2.5,3z", f"{B}/w_1,h_2,c/a.png"],
        [f"{A};jsessionid=1", f"{B};jsessionid=2"],
        [f"{A}?next=1,{B}"],
    ],
)
def test_delimiters_within_urls(urls):
    assert read("\n".join(urls)) == urls
    assert read("\n".join(["url", *urls])) == urls
    assert read("\n".join(["n,url", *(f"1,{url}" for url in urls)])) == urls


def test_a_bad_line_is_reported_and_stops_nothing():
    bad = ["hello", "j.smith", "1.5", "me@a.com", "ftp://a.test/", "http://[", "/x", f"{A} {B}"]
    assert read("\n".join([A, *bad, B])) == [A, *range(2, 10), B]
    assert read(f"{A}\n{A}\xe9\n{B}".encode("latin-1")) == [A, 2, B]
    table = f'name,url,n\n"a\n\nb",{A},1\nc,,2\nd,n/a,3\ne,{A},b,4\n\xe9,{B},5\n'
    assert read(table.encode("latin-1")) == [A, 5, 6, 7, B]


def test_a_report_hides_credentials():
    Path("list").write_text("\nftp://me:secret@a.test/")
    assert list(map(str, read_urls("list"))) == [
        "line 2: not an http or https URL: 'ftp://a.test/'"
    ]


def test_bare_hosts():
    hosts = ["example.com", "localhost:8000", "127.0.0.1", "wiki:8080", "example.co.uk"]
    assert read("\n".join(hosts)) == [f"https://{host}/" for host in hosts]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (f"{A},One\n{B},Two\n", "line 1, ',' may end the URL"),
        (f"from,to\n{A},{B}\n", "columns 1 and 2 both hold URLs"),
        (f"{A}\n".encode("utf-16"), "UTF-16"),
        (b"PK\x03\x04\x14\x00\x00", "workbook"),
        ("x" * (MAX_LINE_CHARS + 1), "line 1 is longer"),
    ],
    ids=["comma", "columns", "utf-16", "xlsx", "long"],
)
def test_a_file_that_cannot_be_read_in_one_way_is_refused(content, cause):
    with pytest.raises(ValueError, match=f"'list': .*{cause}"):
        read(content)


def test_a_missing_file_is_named():
    with pytest.raises(ValueError, match="'absent': No such file"):
        list(read_urls("absent"))


def test_standard_input_is_read_as_it_comes(monkeypatch):
    reader, writer = os.pipe()
    with os.fdopen(reader) as stdin, os.fdopen(writer, "w", buffering=1) as pipe:
        monkeypatch.setattr(sys, "stdin", stdin)
        urls = read_urls("-")
        for url in (A, B):
            pipe.write(f"{url}\n")
            assert next(urls) == url


@given(
    notes=st.lists(st.text('ab ,;\t|"\n.é', max_size=8), min_size=1, max_size=5),
    delimiter=st.sampled_from(",;\t"),
    column=st.integers(0, 2),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    copies=st.sampled_from([1, 70]),
)
def test_any_spreadsheet_export_gives_its_url_column(notes, delimiter, column, quoting, copies):
    urls = [f"{A}/{n},a;b" for n in range(len(notes) * copies)]
    rows = [["note", "n"], *([note, "1"] for note in notes * copies)]
    for row, url in zip(rows, ["URL", *urls], strict=True):
        row.insert(column, url)
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows(rows)
    assert read(text.getvalue()) == urls


@pytest.mark.parametrize("columns", [["url", "markdown", "n"], ["n", "markdown", "url"]])
@pytest.mark.parametrize("line", [f"{B}\n", f"| Page | {B} |\n"])
def test_urls_inside_a_huge_cell_are_not_rows(columns, line):
    markdown = f'# Title\n\nHe said "so".\n\n| Name | Link |\n{line * 9000}The end.'
    text = io.StringIO()
    writer = csv.DictWriter(text, columns)
    writer.writeheader()
    writer.writerows({"url": A + n, "markdown": markdown, "n": n} for n in "12")
    assert read(text.getvalue()) == [f"{A}1", f"{A}2"]


def test_quotes_that_pair_up_across_all_lines_are_stray():
    urls = [f"{A}{n}" for n in range(300)]
    assert read("url,size,note\n" + "".join(f'{url},5","b\n' for url in urls)) == urls


def test_closed_standard_input_is_named(monkeypatch):
    monkeypatch.setattr(sys, "stdin", None)
    with pytest.raises(ValueError, match="standard input: it is closed"):
        list(read_urls("-"))
