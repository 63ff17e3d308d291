"""Recognises the pages that bot defences serve in place of content.

An ordinary page costs one look at its title. A page counts as a block only if it also has next to
no text, so an article about captchas, or one that embeds a vendor's sensor script, never does.
"""

import re

from skitter.fetching.shells import has_text
from skitter.response import Response

_MAX_TEXT = 1500
_TITLE_WITHIN = 4096
# Challenges that pose as a success and have no title are stubs of about a kilobyte.
_MAX_STUB = 8192
_MAX_REFUSAL = 2 * 1024 * 1024
_REFUSALS = frozenset({202, 401, 403, 405, 406, 418, 429, 503})

_TITLE = re.compile(rb"<title[^<>]{0,80}>([^<]{0,120})", re.IGNORECASE)
_HEADERS = {
    "cf-mitigated": "Cloudflare challenge",
    "x-amzn-waf-action": "AWS WAF challenge",
    "x-vercel-mitigated": "Vercel challenge",
}
_CHALLENGE_ACTIONS = ("challenge", "captcha")
_TITLES = {
    b"just a moment...": "Cloudflare challenge",
    b"attention required! | cloudflare": "Cloudflare block page",
    b"access to this page has been denied": "HUMAN challenge",
    b"access to this page has been denied.": "HUMAN challenge",
    b"pardon our interruption": "Imperva challenge",
    b"making sure you're not a bot!": "Anubis challenge",
    b"making sure you&#39;re not a bot!": "Anubis challenge",
    b"vercel security checkpoint": "Vercel challenge",
    b"radware bot manager captcha": "Radware challenge",
    b"sucuri website firewall - access denied": "Sucuri block page",
}
# Harmless pages can have these titles too, so a marker has to confirm them.
_SUSPECT_TITLES = frozenset(
    {
        b"access denied",
        b"amazon.com",
        b"are you a robot?",
        b"attention required!",
        b"bot verification",
        b"captcha",
        b"checking your browser",
        b"checking your browser...",
        b"client challenge",
        b"ddos-guard",
        b"human verification",
        b"just a moment",
        "just a moment…".encode(),
        b"one moment, please...",
        b"please wait...",
        b"request rejected",
        b"robot check",
        b"security check",
        b"verify you are human",
        b"you are being redirected...",
    }
)
# Each is particular to the interstitial. Scripts that vendors add to every page are not listed.
_MARKERS = {
    b"_cf_chl_opt": "Cloudflare challenge",
    b"cf-browser-verification": "Cloudflare challenge",
    b"captcha-delivery.com": "DataDome challenge",
    b"px-captcha": "HUMAN challenge",
    b"incapsula incident id": "Imperva block page",
    b"window.gokuprops": "AWS WAF challenge",
    b"sucuri_cloudproxy_js": "Sucuri challenge",
    b"/.well-known/sgcaptcha/": "SiteGround challenge",
    b"/.well-known/ddos-guard/js-challenge": "DDoS-Guard challenge",
    b"/_fs-ch-": "Fastly challenge",
    b"/errors/validatecaptcha": "Amazon captcha",
    b"the requested url was rejected. please consult": "F5 block page",
    b"unusual traffic from your computer network": "captcha",
    b"checking your browser before accessing": "browser check",
    b"while your request is being verified": "browser check",
    b"verify you are human": "captcha",
    b"verify that you are human": "captcha",
    b"verify you are a human": "captcha",
}
# These mean a block only on a page that refuses the request.
_REFUSAL_MARKERS = {
    b"sorry, you have been blocked": "Cloudflare block page",
    b"used cloudflare to restrict access": "Cloudflare block page",
    b"errors&#46;edgesuite&#46;net": "Akamai block page",
    b"errors.edgesuite.net": "Akamai block page",
    b"g-recaptcha": "captcha",
    b"h-captcha": "captcha",
    b"cf-turnstile": "captcha",
}


def detect_block(response: Response) -> str | None:
    """Name the challenge or block page that this is, such as "Cloudflare challenge", or None.

    A plain 403, 429 or 503 is not one: its status already says what to do.
    """
    body = response.body
    refused = response.status in _REFUSALS
    if refused:
        for header, name in _HEADERS.items():
            if response.headers.get(header) in _CHALLENGE_ACTIONS:
                return name
    elif response.status != 200:
        return None
    found = _TITLE.search(body, 0, _TITLE_WITHIN)
    title = found[1].strip().lower() if found else b""
    suspect = title in _SUSPECT_TITLES if title else len(body) <= _MAX_STUB
    if not (refused or suspect or title in _TITLES):
        return None
    if len(body) > _MAX_REFUSAL or response.media_type not in ("text/html", ""):
        return None
    markers = _MARKERS | _REFUSAL_MARKERS if response.status == 403 else _MARKERS
    page = body.lower()
    known = _TITLES.get(title) or next((markers[mark] for mark in markers if mark in page), None)
    return known if known and not has_text(page, _MAX_TEXT) else None
