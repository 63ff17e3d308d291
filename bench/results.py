"""Measurements, as Markdown tables and as JSON."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass
class Row:
    """One contender did `count` pieces of work. Each note becomes a column."""

    count: int
    seconds: float
    cpu_seconds: float
    peak_mb: float
    notes: dict[str, object] = field(default_factory=dict)

    @property
    def rate(self) -> float:
        return self.count / self.seconds

    @property
    def cpu_each(self) -> float:
        return self.cpu_seconds / self.count


@dataclass
class Table:
    """Ratios compare the first row with each other one, and above 1 the first is better.

    The chart shows the first row's speed against those of the rows named in `headline`.
    """

    title: str
    rows: dict[str, Row]
    unit: str = "pages"
    headline: list[str] = field(default_factory=list)
    ratios: bool = True

    def speedup(self, name: str) -> float:
        return next(iter(self.rows.values())).rate / self.rows[name].rate

    def cells(self, name: str) -> dict[str, object]:
        first, row = next(iter(self.rows.values())), self.rows[name]
        cells = {
            "": name,
            self.unit[0].upper() + self.unit[1:]: row.count,
            "Seconds": row.seconds,
            "A second": row.rate,
            "CPU s": row.cpu_seconds,
            "Peak MB": row.peak_mb,
        }
        if self.ratios and row is not first:
            cells["Time ratio"] = f"{self.speedup(name):.2f}x"
            cells["CPU ratio"] = f"{row.cpu_each / first.cpu_each:.2f}x"
            cells["Memory ratio"] = f"{row.peak_mb / first.peak_mb:.2f}x"
        return cells | row.notes

    def markdown(self) -> str:
        rows = [self.cells(name) for name in self.rows]
        heads = list(dict.fromkeys(head for row in reversed(rows) for head in row))
        lines = [heads, *([shown(row.get(head, "")) for head in heads] for row in rows)]
        first, *rest = (max(3, *map(len, column)) for column in zip(*lines, strict=True))
        lines.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in rest)])
        padded = [[name.ljust(first), *map(str.rjust, cells, rest)] for name, *cells in lines]
        return "\n".join([self.title, "", *(f"| {' | '.join(line)} |" for line in padded)])


def shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return f"{value:,}" if isinstance(value, int) else str(value)


def save(path: Path, name: str, tables: list[Table], setting: dict) -> None:
    """Replace one scenario's results and keep the others'."""
    saved = json.loads(path.read_text()) if path.exists() else {}
    saved[name] = setting | {"tables": [asdict(table) for table in tables]}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(saved, indent=1) + "\n")


def load(path: Path) -> list[Table]:
    return [
        Table(**table | {"rows": {name: Row(**row) for name, row in table["rows"].items()}})
        for result in json.loads(path.read_text()).values()
        for table in result["tables"]
    ]
