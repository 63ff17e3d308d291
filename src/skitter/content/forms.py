"""The request that a browser makes when a form is submitted."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from urllib.parse import quote_plus

import msgspec
from turbohtml import Document, Element

from skitter import urls
from skitter.content.parsing import encoding_of
from skitter.errors import ContentError

#: A text, several texts, True or False for a checkbox, or None to leave the field out.
FormValue = str | int | float | bool | Sequence[str] | None

_CONTROLS = "input, select, textarea, button"
_SUBMITS = (
    'input[type="submit" i], input[type="image" i], button:not([type="button" i], [type="reset" i])'
)
_LINE_BREAK = re.compile(r"\r\n?|\n")
_NAME_ESCAPES = str.maketrans({"\n": "%0A", "\r": "%0D", '"': "%22"})


class Submission(msgspec.Struct, frozen=True):
    """A filled-in form, in the terms of a `Request`."""

    method: str
    url: str
    payload: bytes | None
    headers: dict[str, str]


def submit(
    document: Document,
    selector: str,
    values: Mapping[str, FormValue],
    click: str | None,
    *,
    url: str,
    base: str,
) -> Submission:
    match = document.select_one(selector)
    form = match and (match.closest("form") or match.select_one("form"))
    if form is None:
        raise ContentError(f"no form matches {selector!r}", cause="form not found")
    controls = _controls(document, form)
    button = _button(controls, values, click)

    def setting(name: str) -> str:
        own = button.attr(f"form{name}") if button else None
        return (form.attr(name) or "" if own is None else own).strip()

    encoding = document.encoding or "UTF-8"
    if labels := (form.attr("accept-charset") or "").replace(",", " ").split():
        encoding = encoding_of(b"", labels[0])
    codec = urls.codec_for(encoding)
    entries = _filled(_entries(controls, button, encoding), controls, values)
    target = urls.resolve(base, setting("action") or url, document.encoding)
    if target is None:
        message = f"the form's action is not an http(s) URL: {setting('action')[:200]!r}"
        raise ContentError(message, cause="form not usable")
    if setting("method").lower() != "post":
        target = f"{target.partition('?')[0]}?{_url_encoded(entries, codec)}"
        return Submission("GET", target, None, _provenance(url, target, posted=False))
    files = {control.attr("name") for control in controls if control.matches('[type="file" i]')}
    content_type, payload = _body(entries, setting("enctype").lower(), codec, files - set(values))
    headers = {"content-type": content_type, **_provenance(url, target, posted=True)}
    return Submission("POST", target, payload, headers)


def _controls(document: Document, form: Element) -> list[Element]:
    # The parser leaves a form that opens between table rows empty, yet the fields are its own.
    open_ended = not len(form)
    table = form.closest("table")
    following = False
    controls = []
    for element in document.select(f"form, {_CONTROLS}"):
        if element.tag == "form":
            following = element == form
            continue
        if (owner := element.attr("form")) is not None:
            owned = owner == form.attr("id")
        elif open_ended:
            owned = following and any(above == table for above in element.ancestors)
        else:
            owned = element.closest("form") == form
        if owned and not element.matches(":disabled, datalist *"):
            controls.append(element)
    return controls


def _button(
    controls: list[Element], values: Mapping[str, FormValue], click: str | None
) -> Element | None:
    """The button asked for by selector or by name, else the one that Enter would press."""
    buttons = [control for control in controls if control.matches(_SUBMITS)]
    if click is not None:
        buttons = [button for button in buttons if button.matches(click)]
        if not buttons:
            raise ContentError(f"no submit button matches {click!r}", cause="form not usable")
    named = [button for button in buttons if values.get(button.attr("name") or "") is not None]
    exact = [
        button for button in named if values[button.attr("name") or ""] == button.attr("value")
    ]
    return next(iter(exact or named or buttons), None)


def _entries(
    controls: list[Element], button: Element | None, encoding: str
) -> list[tuple[str, str]]:
    def hidden(name: str, value: str) -> Element:
        return Element("input", {"type": "hidden", "name": name, "value": value})

    form = Element("form")
    for control in controls:
        name, kind = control.attr("name") or "", (control.attr("type") or "").lower()
        if control == button and kind == "image":
            form.extend(hidden(f"{name}.{axis}" if name else axis, "0") for axis in "xy")
        elif control == button:
            form.append(
                hidden(name, control.attr("value", "Submit" * (control.tag == "input")) or "")
            )
        elif kind == "file":
            form.append(hidden(name, ""))
        elif kind == "hidden" and name.lower() == "_charset_":
            form.append(hidden(name, encoding))
        else:
            copy = deepcopy(control)
            copy.attrs.pop("form", None)
            form.append(copy)
    return form.form_data()


def _filled(
    entries: list[tuple[str, str]], controls: list[Element], values: Mapping[str, FormValue]
) -> list[tuple[str, str]]:
    first: dict[str | None, tuple[int, Element]] = {}
    for place, control in enumerate(controls):
        first.setdefault(control.attr("name"), (place, control))
    kept: list[tuple[int, str, str]] = []
    place = 0
    for name, text in entries:
        place = max(place, first[name][0] if name in first else 0)
        if name not in values:
            kept.append((place, name, text))
    for name, value in values.items():
        place, field = first.get(name, (len(controls), None))
        if value is True:
            boxes = [
                c for c in controls if c.attr("name") == name and c.matches('[type="checkbox" i]')
            ]
            box = boxes[0] if boxes else field
            texts = [(box and box.attr("value")) or "on"]
        elif value is None or value is False:
            texts = []
        elif isinstance(value, str | int | float):
            texts = [str(value)]
        elif isinstance(value, list | tuple):
            texts = [str(item) for item in value]
        else:
            raise TypeError(
                f"the form value {name!r} must be text or a list, not {type(value).__name__}"
            )
        kept += [(place, name, text) for text in texts]
    kept.sort(key=lambda entry: entry[0])
    return [
        (_LINE_BREAK.sub("\r\n", name), _LINE_BREAK.sub("\r\n", text)) for _, name, text in kept
    ]


def _url_encoded(entries: list[tuple[str, str]], codec: str) -> str:
    def escape(text: str) -> str:
        return quote_plus(text, "*", codec, "xmlcharrefreplace").replace("~", "%7E")

    return "&".join(f"{escape(name)}={escape(value)}" for name, value in entries)


def _body(
    entries: list[tuple[str, str]], enctype: str, codec: str, empty_files: set[str | None]
) -> tuple[str, bytes]:
    if enctype == "text/plain":
        text = "".join(f"{name}={value}\r\n" for name, value in entries)
    elif enctype == "multipart/form-data":
        # Not random: the same submission must stay the same request, to be recognised as one.
        boundary = "----skitter" + hashlib.sha256(repr(entries).encode()).hexdigest()[:32]
        enctype += f"; boundary={boundary}"
        text = ""
        for name, value in entries:
            quoted = name.translate(_NAME_ESCAPES)
            text += f'--{boundary}\r\nContent-Disposition: form-data; name="{quoted}"'
            if name in empty_files:
                text += '; filename=""\r\nContent-Type: application/octet-stream'
            text += f"\r\n\r\n{value}\r\n"
        text += f"--{boundary}--\r\n"
    else:
        enctype, text = "application/x-www-form-urlencoded", _url_encoded(entries, codec)
    return enctype, text.encode(codec, "xmlcharrefreplace")


def _provenance(url: str, target: str, *, posted: bool) -> dict[str, str]:
    """Origin and Referer under the browsers' default policy. Sites check them against forgery."""
    page = urls.resolve(urls.NO_BASE, url)
    if page is None:
        return {}
    origin = urls.origin(page)
    if page.startswith("https:") and not target.startswith("https:"):
        return {"origin": "null"} if posted else {}
    referer = {"referer": page if urls.origin(target) == origin else f"{origin}/"}
    return {"origin": origin, **referer} if posted else referer
