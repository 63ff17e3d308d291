"""Small values that the workers of a run pass to each other with their commits."""

from skitter.storage.ledger import Tally
from skitter.storage.sql.database import Transaction

_KEPT = 20_000


def exchange(
    tx: Transaction, queue: int, tally: Tally, last_seen: int, own: dict[bytes, bytes]
) -> dict[bytes, bytes]:
    """Store our notes, and return those that others have made since the number `last_seen`."""
    last = int(tally.get("notes", 0))
    news = {}
    if last > last_seen:
        sql = "SELECT key, data FROM notes WHERE storage + 0 = ? AND number > ? ORDER BY number"
        news = {key: data for key, data in tx.rows(sql, queue, last_seen) if key not in own}
    if own:
        tally["notes"] = last + len(own)
        tx.send_many(
            "INSERT INTO notes VALUES (?, ?, ?, ?) ON CONFLICT (key, storage)"
            " DO UPDATE SET number = excluded.number, data = excluded.data",
            [(queue, key, number, own[key]) for number, key in enumerate(own, last + 1)],
        )
        tx.send("DELETE FROM notes WHERE storage + 0 = ? AND number < ?", queue, last - _KEPT)
    return news


def clear(tx: Transaction, queue: int) -> None:
    tx.send("DELETE FROM notes WHERE storage + 0 = ?", queue)
