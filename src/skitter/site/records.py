"""The fields of a page's record, each computed only if it is asked for."""

import asyncio
import time
from base64 import b64encode
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from skitter.checks import check_count
from skitter.content import Page, Schema
from skitter.request import Request
from skitter.response import Response

if TYPE_CHECKING:
    from skitter.fetching.llm import LlmExtractor

Send = Callable[[Request], Awaitable[Response]]

DEFAULT_FIELDS = (
    *("url", "requested_url", "status", "title", "markdown"),
    *("depth", "fetched_at", "change", "metadata"),
)
FIELDS = (*DEFAULT_FIELDS, "links", "html", "text", "tables", "chunks", "data", "response")

#: A body this large is read in a thread, so that other pages go on meanwhile.
_LARGE = 2 << 20


@lru_cache(1)
def _timestamp(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(second))


class PageReader:
    """Makes records with the given fields.

    The field `data` is what `schema` describes: a `Schema` of selectors or, with `llm`, a JSON
    Schema that the model fills. A record with `data` from a model also has its `tokens`.
    """

    def __init__(
        self,
        fields: Sequence[str] = DEFAULT_FIELDS,
        *,
        chunk_size: int = 2000,
        schema: Mapping[str, Any] | None = None,
        llm: "LlmExtractor | None" = None,
    ) -> None:
        if isinstance(fields, str) or not fields:
            raise ValueError(f"fields must be a list of at least one name, not {fields!r}")
        if unknown := [name for name in fields if name not in FIELDS]:
            raise ValueError(f"unknown field {unknown[0]!r}: choose from {', '.join(FIELDS)}")
        if schema is None and (llm is not None or "data" in fields):
            raise ValueError("the field 'data' and a language model both need a schema")
        check_count("chunk_size", chunk_size)
        self.fields = tuple(dict.fromkeys([*fields, *(["data"] if schema is not None else [])]))
        # The title comes last: if another field has parsed the page, its head need not be again.
        self._reading_order = sorted(self.fields, key=lambda name: name == "title")
        self._schema = schema
        self._selectors = Schema(schema) if schema is not None and llm is None else None
        self._llm = llm
        self._chunk_size = chunk_size

    @property
    def shape(self) -> dict[str, Any]:
        """All that decides what a record holds."""
        return {
            "fields": self.fields,
            "chunk_size": self._chunk_size if "chunks" in self.fields else None,
            "schema": self._schema,
            "llm": self._llm and self._llm.model,
        }

    async def read(
        self, page: Page, request: Request, response: Response, send: Send
    ) -> dict[str, Any]:
        """`send` is how a language model is reached."""
        if len(response.body) > _LARGE or response.body.startswith(b"%PDF"):
            record = await asyncio.to_thread(self._record, page, request, response)
        else:
            record = self._record(page, request, response)
        if self._llm is not None:
            assert self._schema is not None
            answer = await self._llm.extract(page, dict(self._schema), send=send)
            record["data"] = answer.data
            record["tokens"] = {
                "prompt": answer.prompt_tokens,
                "completion": answer.completion_tokens,
            }
        return record

    def _record(self, page: Page, request: Request, response: Response) -> dict[str, Any]:
        record: dict[str, Any] = dict.fromkeys(self.fields)
        for name in self._reading_order:
            record[name] = self._value(name, page, request, response)
        return record

    def _value(self, name: str, page: Page, request: Request, response: Response) -> Any:
        match name:
            case "url":
                return response.url
            case "title" | "markdown" | "metadata" | "links" | "html" | "text" | "tables":
                return getattr(page, name)
            case "requested_url":
                return request.url
            case "status":
                return response.status
            case "depth":
                return request.depth
            case "fetched_at":
                return _timestamp(int(time.time()))
            case "change":
                return "new"
            case "chunks":
                chunks = page.chunks(self._chunk_size)
                return [{"headings": chunk.headings, "text": chunk.text} for chunk in chunks]
            case "response":
                headers = list(response.headers.items())
                return {"headers": headers, "body": b64encode(response.body).decode()}
            case _:
                return self._selectors and page.extract(self._selectors)
