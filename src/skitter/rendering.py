"""What a request asks of a browser, as plain data."""

from typing import Literal

import msgspec


class Render(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """How to render one page."""

    mode: Literal["auto", "never", "always"] = "auto"
