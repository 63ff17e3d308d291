import pytest

from skitter.content import ContentOptions, Page

URL = "https://example.com/guide/page.html"
HEAD = "<tr><th>A<th>B"
RULE = "| --- | --- |"


def page(html):
    return Page.from_html(html, URL, ContentOptions(full_page=True))


def check(cases):
    return pytest.mark.parametrize(("html", "expected"), cases.values(), ids=cases)


TABLES = {
    "rowspan repeats": (
        f"<table>{HEAD}<tr><td rowspan=2>x<td>1<tr><td>2</table>",
        f"| A | B |\n{RULE}\n| x | 1 |\n| x | 2 |",
    ),
    "colspan and short rows are padded": (
        f"<table>{HEAD}<tr><td colspan=2>x<tr><td>y<tr><td><td>z</table>",
        f"| A | B |\n{RULE}\n| x |  |\n| y |  |\n|  | z |",
    ),
    "enormous spans": (
        f"<table>{HEAD}<tr><td rowspan=99999999999>x<td colspan=99999999999>1<tr><td>2</table>",
        f"| A | B |\n{RULE}\n| x | 1 |\n| x | 2 |",
    ),
    "two header rows merge": (
        "<table><tr><th rowspan=2>Town<th colspan=2>Rain<tr><th>May<th>June<tr><td>x<td>1<td>2",
        "| Town | Rain May | Rain June |\n| --- | --- | --- |\n| x | 1 | 2 |",
    ),
    "data is not promoted to a header": (
        "<table><tr><td>a<td>1<tr><td>b<td>2</table>",
        f"|  |  |\n{RULE}\n| a | 1 |\n| b | 2 |",
    ),
    "a bold first row is the header": (
        "<table><tr><td><b>A</b><td><b>B</b><tr><td>b<td>2</table>",
        f"| **A** | **B** |\n{RULE}\n| b | 2 |",
    ),
    "caption, title row and footer": (
        f"<table><caption>Cap</caption><tfoot><tr><td>sum<td>1<tbody><tr><th colspan=2>T{HEAD}",
        f"Cap\n\nT\n\n| A | B |\n{RULE}\n| sum | 1 |",
    ),
    "alignment": (
        "<table><tr><th align=right>A<th style='text-align: center'>B<tr><td>1<td>2</table>",
        "| A | B |\n| ---: | :---: |\n| 1 | 2 |",
    ),
    "bars": (
        f"<table>{HEAD}<tr><td>a|b<td><code>c|d</code></table>",
        f"| A | B |\n{RULE}\n| a\\|b | `c\\|d` |",
    ),
    "blocks in cells": (
        f"<table>{HEAD}<tr><td><p>a</p><ul><li>b<li>c</ul><td><pre>if x:\n  y</pre></table>",
        f"| A | B |\n{RULE}\n| a<br>• b<br>• c | `if x:`<br>`  y` |",
    ),
    "one column of long entries is a list": (
        "<table><thead><tr><th>Use<tbody><tr><td><p>a<p>adds<tr><td><p>b<pre>b()</pre></table>",
        "Use\n\n- a\n\n  adds\n\n- b\n\n  ```\n  b()\n  ```",
    ),
    "a table in a cell": (
        f"<table>{HEAD}<tr><td>x<td><table><tr><td>1<td>2<tr><td>3<td>4</table></table>",
        f"| A | B |\n{RULE}\n| x | 1 2<br>3 4 |",
    ),
    "layout around data": (
        f"<table><tr><td>menu<td><h1>T</h1><table>{HEAD}<tr><td>1<td>2</table><tr><td>a<td>b",
        f"menu\n\n# T\n\n| A | B |\n{RULE}\n| 1 | 2 |\n\na b",
    ),
    "after a nested list": (
        f"<ul><li>a<ul><li>b</ul><table>{HEAD}</table></ul>",
        f"- a\n  - b\n  \n  | A | B |\n  {RULE}",
    ),
}

CODE = {
    "highlighter spans": (
        "<pre><code class='x language-py'><span>a_b</span><span> </span>* 2\n\n\n\t<b>c</b>\n",
        "```py\na_b * 2\n\n\n\tc\n```",
    ),
    "Sphinx": (
        "<div class='highlight-python notranslate'><div class=highlight><pre>x</pre></div></div>",
        "```python\nx\n```",
    ),
    "no language": ("<div class=highlight-default><pre>x</pre></div>", "```\nx\n```"),
    "data-lang": ("<pre><code data-lang=go>x</code></pre>", "```go\nx\n```"),
    "brush": ("<pre class='brush: js; gutter: false'>x</pre>", "```js\nx\n```"),
    "inline gutter": (
        "<pre><span class=linenos>1</span>a\n<span class=linenos>2</span>  <i class=mi>7</i></pre>",
        "```\na\n  7\n```",
    ),
    "a number that starts the code": (
        "<pre><span class='hljs-number num'>1</span> + 2</pre>",
        "```\n1 + 2\n```",
    ),
    "gutter column": (
        "<div class=highlight-c><table><tr><td><pre>1\n2</pre><td><div><pre>a\nb</pre></table>",
        "```c\na\nb\n```",
    ),
    "a row a line": (
        "<table><tr><td class=blob-num data-line-number=1><td class=blob-code>a"
        "<tr><td class=blob-num data-line-number=2><td class=blob-code>  b</table>",
        "```\na\n  b\n```",
    ),
    "lines as elements": (
        "<pre><button>Copy</button><div>a</div><div><br></div><div>&nbsp;b<br></div></pre>",
        "```\na\n\n b\n```",
    ),
    "without pre": ("<p><code>a<br>&nbsp;b</code></p>", "```\na\n b\n```"),
    "emphasis in a block without pre": (
        "<code class=hljs><b>é </b>a\nb</code>",
        "```\né a\nb\n```",
    ),
    "pre in code": ("<code><pre>a\n b</pre></code>", "```\na\n b\n```"),
    "a fence inside": ("<pre>```\nx\n```</pre>", "````\n```\nx\n```\n````"),
    "spans": ("<tt>a</tt><code>b</code> <code>2<sup>8</sup></code>", "`ab` `2^8`"),
    "a link in a span": ("<code><a href=/x>f</a></code>", "[`f`](https://example.com/x)"),
}

TEX = "<annotation encoding='application/x-tex'>a_1\\cdot b</annotation>"
MATHS = {
    "annotation": (f"x <math><semantics><mi>a</mi>{TEX}</semantics></math>.", "x $a_1\\cdot b$."),
    "KaTeX": (
        "<span class=katex-display><span class=katex><span class=katex-mathml><math><semantics>"
        f"<mi>a</mi>{TEX}</semantics></math></span><span class=katex-html>a1</span></span></span>",
        "$$a_1\\cdot b$$",
    ),
    "hidden beside its picture": (
        "<span class=mwe-math-element><span style='display: none'><math alttext='x^2'></math>"
        "</span><img src=x.svg alt='x^2'></span>",
        "$x^2$",
    ),
    "MathJax 2": (
        "<p>So <span class=MathJax_Preview>x2</span><script type=math/tex>x_2</script>",
        "So $x_2$",
    ),
    "MathML alone": (
        "<math display=block><mfrac><mrow><mo>−</mo><msup><mi>b</mi><mn>2</mn></msup></mrow>"
        "<msqrt><mi>sin</mi><mi>x</mi></msqrt></mfrac></math>",
        "$$\\frac{-b^{2}}{\\sqrt{\\operatorname{sin}x}}$$",
    ),
    "marked TeX": ("<span class=math>\\(a_1*b_2\\)</span>", "$a_1*b_2$"),
    "TeX left to a script": (
        "<script src=/mathjax.js></script><p>\\[a_1\\] and $b_*$ for $5 or $6 <code>\\(c\\)</code>",
        "$$a_1$$\n\nand $b_*$ for $5 or $6 `\\(c\\)`",
    ),
    "no script, no TeX": ("<p>\\(a\\)", "\\\\(a\\\\)"),
    "after a code block": ("<pre>a</pre><math><mi>x</mi></math> y", "```\na\n```\n\n$x$ y"),
    "no markup through a formula": (
        "<math alttext='<img src=x>[a](b)'></math>",
        "$< img src=x>[a] (b)$",
    ),
}

LINKS = {
    "absolute": (
        "<a href='../a b'>x</a>, <a href=#s>y</a>, <a href=c.html#t>z</a>",
        f"[x](https://example.com/a%20b), [y]({URL}#s), [z](https://example.com/guide/c.html#t)",
    ),
    "base": ("<base href=/v2/><a href=a>x</a>", "[x](https://example.com/v2/a)"),
    "dead ends": (
        "<a href=' JaVa\nscript:x()'>a</a> <a href=data:,x>b</a> <a href=#>c</a> "
        "<a href=http://[>d</a> <a href=/e><svg></svg></a>",
        "a b c d",
    ),
    "mail": ("<a href=mailto:a@b.c>me</a>", "[me](mailto:a@b.c)"),
    "permalinks": (
        "<h1>A<a href=#a>¶</a></h1><h2 id=b><a href=#b>B</a></h2><h2><a href='/p#c'>#</a> C</h2>"
        "<h2>D<a class=anchor href=#d><span>Permalink</span></a></h2>",
        "# A\n\n## B\n\n## C\n\n## D",
    ),
    "a card": (
        "<a href=/x><h2>Name</h2><p>About</p></a>",
        "## [Name](https://example.com/x)\n\nAbout",
    ),
    "lazy": (
        "<img alt=A src='data:image/gif;base64,R0' data-src=/a.jpg>",
        "![A](https://example.com/a.jpg)",
    ),
    "srcset": (
        "<img src='' data-srcset='/s.jpg 320w, /w_9,h_9/l.jpg 1024w'>",
        "![](https://example.com/w_9,h_9/l.jpg)",
    ),
    "picture": (
        "<picture><source srcset=/a.webp><img alt=A></picture>",
        "![A](https://example.com/a.webp)",
    ),
    "noscript twin": (
        "<p><img data-src=/a.jpg><noscript><img src=/a.jpg></noscript>",
        "![](https://example.com/a.jpg)",
    ),
    "junk images": ("<img src=data:,x alt=Logo> <img src=/t.gif width=1 height=1>", "Logo"),
    "video": ("<video><source src=/v.mp4>Old!</video>", "[Video](https://example.com/v.mp4)"),
}

PROSE = {
    "a list as its item's sibling": ("<ul><li>a</li><ul><li>b</ul><li>c</ul>", "- a\n  - b\n- c"),
    "a countdown": ("<ol reversed><li>a<li>b</ol>", "- 2\\. a\n- 1\\. b"),
    "start": ("<ol><li value=4>a<li>b</ol>", "4. a\n5. b"),
    "stray items": ("<li>a</li> <li>b</li>", "- a\n- b"),
    "items that held only icons": ("<ul><li><svg></svg><i></i><li>a</ul>", "- a"),
    "tasks": ("<ul><li><input type=checkbox checked> a</ul>", "- [x] a"),
    "definitions": ("<dl><dt>a<dd>b</dl>", "**a**\n\nb"),
    "signatures": (
        "<dl><dt class=sig><em>f</em>(*a)<a class=headerlink href=#f>¶</a><dd>b</dl>",
        "**`f(*a)`**\n\nb",
    ),
    "a note is no section": ("<div class=note><h3>Note</h3><p>a</div>", "**Note**\n\na"),
    "literal": ("<p>1. *a* [b] &lt;c&gt; _d_", "1\\. \\*a\\* \\[b\\] \\<c> \\_d\\_"),
    "snake case": ("<p>max_pages", "max_pages"),
    "an escape in code": ("<p><code>a\\_b</code>", "`a\\_b`"),
    "space in emphasis": ("a<i> </i>b <b>c</b><b> </b><b>d</b>", "a b **c d**"),
    "accents": ("a <b>é</b> b <b>c</b> <b><i>it’s</i></b>", "a **é** b **c** ***it’s***"),
    "HTML only where marks fail": ("<b>注：</b>文 <b>a</b>", "<strong>注：</strong>文 **a**"),
    "powers": ("10<sup>-3</sup> H<sub>2</sub>O", "10<sup>-3</sup> H<sub>2</sub>O"),
    "breaks": ("<p><br><b>a<br><br></b>b<br>c<p>&nbsp;<p>d", "**a**\n\nb  \nc\n\nd"),
    "hidden": (
        "<p>shown to all<p hidden>a<p style='color:red; display : none'>b</p><dialog>c</dialog>"
        "<template>d</template><div role=tabpanel hidden>tab</div><select><option>e</select>",
        "shown to all\n\ntab",
    ),
    "unclosed wrappers": ("<div><font>" * 200 + "<h2>A</h2><b>b</b>", "## A\n\n**b**"),
    "an accordion": (
        "<p>The questions are below.</p><button aria-expanded=false>Why?</button><p hidden>So.</p>"
        "<div class=faq__answer style=display:none>Yes.</div><p class=modal-content hidden>No.",
        "The questions are below.\n\nWhy?\n\nSo.\n\nYes.",
    ),
    "an answer that only its question gives away": (
        "<p>The questions are below.<div><div>Why?</div> <div hidden>So.</div><p hidden>No.</div>",
        "The questions are below.\n\nWhy?\n\nSo.",
    ),
    "a page that a script reveals": ("<div style=display:none><p>all of it</div>", "all of it"),
    "a streamed part": (
        "<main><p>a</p><!--$?--><template id=B:0></template><p>Loading</p><!--/$--><p>d</main>"
        "<div hidden id=S:0><p>b</p><template id=P:1></template></div><div hidden id=S:1>c</div>",
        "a\n\nb\n\nc\n\nd",
    ),
    "a streamed part that holds its own place": (
        "<div hidden id=S:0><p>a<template id=B:0></template></div>",
        "a",
    ),
    "shadow root": (
        "<div><template shadowrootmode=open><h2><slot name=t></slot></h2><slot></slot></template>"
        "<p>body</p><span slot=t>Title</span></div>",
        "## Title\n\nbody",
    ),
    "frames": ("<frameset><frame src=a><noframes><p>No <b>frames</b></noframes>", "No **frames**"),
}


@check(TABLES | CODE | MATHS | LINKS | PROSE)
def test_markdown(html, expected):
    assert page(html).markdown == expected


@check(
    {
        "no markup": ("<h1>A</h1><p><b>b</b>_c <a href=x>d</a>", "A\n\nb_c d"),
        "table": (f"<table>{HEAD}<tr><td rowspan=2>x<td>1<tr><td>2", "A\tB\nx\t1\nx\t2"),
        "code": ("<pre>a<br>  b</pre>", "a\n  b"),
        "powers": ("10<sup>2</sup> m<sup>2</sup>", "10^2 m2"),
        "maths": ("<math alttext='x^2'></math>", "$x^2$"),
    }
)
def test_text(html, expected):
    assert page(html).text == expected


def test_links_stay_relative_without_a_url():
    html = "<p>See <a href=a/b.html>this</a> or <a href=https://example.com>that</a>."
    assert Page.from_html(html).markdown == "See [this](a/b.html) or [that](https://example.com/)."


def test_the_credentials_of_the_url_stay_out():
    secret = Page.from_html("<p>See <a href=a>this</a>.", "https://me:pw@example.com/")
    assert secret.markdown == "See [this](https://example.com/a)."
