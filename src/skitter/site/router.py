"""A router that stores every page as a record and follows its links."""

from functools import partial

from skitter.encoding import to_json
from skitter.engine.changes import digest_of
from skitter.routing.context import Context
from skitter.routing.links import Scorer
from skitter.routing.router import Router
from skitter.site.records import PageReader

#: These differ between two downloads of an unchanged page.
_INCIDENTAL = frozenset(("fetched_at", "depth", "change", "response", "tokens"))
_CONTENT = frozenset(("markdown", "html", "text", "chunks"))


class PageRouter(Router):
    """Its records have the reader's fields and `change`. A `scorer` makes the crawl best first."""

    def __init__(self, reader: PageReader | None = None, *, scorer: Scorer | None = None) -> None:
        self.reader = reader = reader or PageReader()
        super().__init__(version=reader.shape, validate=False)
        self._scorer = scorer
        # A record is judged by its content, so a changed advert or token is no change. One that
        # should tell of changes but has no content is judged by the body.
        fields = set(reader.fields)
        self._compares_body = "response" in fields or ("change" in fields and not fields & _CONTENT)
        self.default(self._handle)

    async def _handle(self, ctx: Context[None]) -> None:
        send = partial(ctx.send, trusted=True)
        record = await self.reader.read(ctx.page, ctx.request, ctx.response, send)
        essence = to_json([value for name, value in record.items() if name not in _INCIDENTAL])
        if self._compares_body:
            essence += ctx.response.body
        record["change"] = ctx.compare(digest_of(essence))
        await ctx.push_data(record)
        await ctx.enqueue_links(scorer=self._scorer)
