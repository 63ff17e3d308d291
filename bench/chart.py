"""python -m bench.chart [RESULTS.json [CHART.svg]]: draw the headline ratios."""

import sys
from html import escape
from pathlib import Path

from bench import results
from bench.harness import HERE, WORK

WIDTH, MARGIN, LABELS, LINE = 720, 20, 190, 24
# The chart brings its own background, so it is readable whichever theme the page around it has.
STYLE = """
text { font: 14px system-ui, sans-serif; fill: #1f2328 }
.head { font-weight: 600 } .ground { fill: #fff } .bar { fill: #2f81f7 } .even { stroke: #1f2328 }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .ground { fill: #0d1117 } .even { stroke: #e6edf3 }
}"""


def text(x: float, y: float, words: str, kind: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y}" class="{kind}">{escape(words)}</text>'


def draw(tables: list[results.Table]) -> str:
    title = "How many times as fast skitter is (the tick marks equal speed)"
    longest = max(1, *(table.speedup(name) for table in tables for name in table.headline))
    left = MARGIN + LABELS
    scale = (WIDTH - left - MARGIN - 50) / longest
    y = MARGIN + 12
    parts = [text(MARGIN, y, title)]
    for table in tables:
        y += LINE + 12
        parts.append(text(MARGIN, y, table.title, "head"))
        for name in table.headline:
            y += LINE
            ratio = table.speedup(name)
            parts += [
                text(MARGIN, y, name),
                f'<rect class="bar" x="{left}" y="{y - 13}" width="{ratio * scale:.1f}" '
                'height="16" rx="2"/>',
                f'<path class="even" d="M{left + scale:.1f} {y - 15}v20"/>',
                text(left + max(ratio, 1) * scale + 8, y, f"{ratio:.1f}×"),
            ]
    height = y + MARGIN
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{WIDTH}" '
            f'height="{height}" viewBox="0 0 {WIDTH} {height}">',
            f"<title>{title}</title><style>{STYLE}</style>",
            f'<rect class="ground" width="{WIDTH}" height="{height}" rx="6"/>',
            *parts,
            "</svg>\n",
        ]
    )


def main(saved=WORK / "results.json", chart=HERE.parent / "docs" / "benchmarks.svg") -> None:
    found = results.load(Path(saved)) if Path(saved).exists() else []
    if not (tables := [table for table in found if table.headline]):
        sys.exit(f"No headline results in {saved}: run `python -m bench` first.")
    Path(chart).write_text(draw(tables), "utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
