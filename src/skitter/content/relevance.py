"""BM25: how well texts and links answer a query."""


def check_query(query: str) -> None:
    if not isinstance(query, str):
        raise TypeError(f"query must be a string, not {query!r}")
