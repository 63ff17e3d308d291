"""Statements with `?` placeholders, written out as the text that PostgreSQL is sent.

Text, because several statements then travel as one message. The server also times a client
that stalls halfway through a message, which it does not do between the parts of a bound one.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from skitter.storage.sql.database import Row


class Writer:
    def __init__(self, quote: Callable[[bytes], bytes]) -> None:
        """`quote` is libpq's own quoting of a string."""
        self._quote = quote
        self._literals: dict[type, Callable[[Any], str]] = {
            int: str,
            float: lambda value: f"'{value!r}'::float8",
            bytes: _bytea,
            bytearray: _bytea,
            str: self._text,
            type(None): lambda value: "NULL",
        }

    def _text(self, value: str) -> str:
        if "\0" in value:
            raise ValueError(f"PostgreSQL cannot store text with a NUL character: {value!r:.80}")
        return self._quote(value.encode()).decode()

    def literal(self, value: Any) -> str:
        if (write := self._literals.get(type(value))) is not None:
            return write(value)
        for kind, write in self._literals.items():
            if isinstance(value, kind):
                return write(kind(value))
        raise TypeError(f"cannot store a {type(value).__name__}")

    def one(self, sql: str, values: Row) -> str:
        return _fill(sql, [self.literal(value) for value in values])

    def many(self, sql: str, rows: Sequence[Row]) -> str:
        """One INSERT, UPDATE or DELETE that does the work of running `sql` for each row."""
        head, is_insert, tail = sql.partition("VALUES (")
        if is_insert:
            row, _, tail = tail.partition(")")
            return f"{head}{self._table(row, rows)}{tail}"
        terms: list[str] = []
        varying = []
        for column in zip(*rows, strict=True):
            # Such a column would have no type. No other becomes a constant, because the planner
            # might then start from the table instead of from these rows.
            if column.count(None) == len(column):
                terms.append("NULL")
            else:
                varying.append(column)
                terms.append(f"given.column{len(varying)}")
        head, _, condition = _fill(sql.replace(" WHERE ", "\0", 1), terms).partition("\0")
        joining = "USING" if sql.startswith("DELETE") else "FROM"
        table = self._table(",".join("?" * len(varying)), zip(*varying, strict=True))
        return f"{head} {joining} ({table}) AS given WHERE {condition}"

    def _table(self, template: str, rows: Iterable[Row]) -> str:
        fill, literal = f"({template.replace('?', '{}')})".format, self.literal
        return "VALUES " + ",".join([fill(*map(literal, row)) for row in rows])


def _bytea(value: bytes) -> str:
    return f"'\\x{value.hex()}'::bytea"


def _fill(sql: str, terms: list[str]) -> str:
    pieces = sql.split("?")
    return "".join([piece + term for piece, term in zip(pieces, [*terms, ""], strict=True)])
