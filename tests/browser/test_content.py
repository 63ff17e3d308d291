"""What the browser waits for, and what it reads."""

import json

import pytest

from tests.browser.helpers import (
    PROSE,
    after,
    failure,
    filled,
    get,
    markup,
    module_loop,
    script,
    shell,
    shown,
)
from tests.servers import Reply

pytestmark = module_loop

ARTICLE = f'<h1>Orchard</h1><p>{PROSE}</p><div id="root"></div>'
FILL = "root.textContent = 'ripe pears'"
LATE = {
    "timer": f"setTimeout(() => {{ {FILL} }}, 700)",
    "timers in a row": f"""(async () => {{
        for (let i = 0; i < 4; i++) await new Promise(done => setTimeout(done, 100));
        {FILL} }})()""",
    "interval": f"""let n = 0;
        const id = setInterval(() => {{ if (++n == 4) {{ clearInterval(id); {FILL} }} }}, 80)""",
    "slow call": "fetch('/slow').then(r => r.text()).then(text => root.textContent = text)",
    "timer, then a call": """setTimeout(() => { const call = new XMLHttpRequest();
        call.onload = () => root.textContent = call.responseText;
        call.open('GET', '/slow'); call.send() }, 200)""",
    "module": "import('/chunk.js')",
    "animation frames": f"""let n = 0; const step = () => {{
        if (++n < 10) requestAnimationFrame(step); else {FILL} }}; step()""",
    "worker": "new Worker('/worker.js').onmessage = event => root.textContent = event.data",
    "server events": """const events = new EventSource('/events');
        events.onmessage = event => { root.textContent = event.data; events.close() }""",
}


@pytest.mark.parametrize("body", ['<div id="root"></div>', ARTICLE], ids=["empty", "article"])
@pytest.mark.parametrize("how", LATE)
async def test_waits_for_content_that_arrives_late(browser, serve, how, body):
    site = serve(
        {
            "/": shell(LATE[how], body),
            "/slow": after(0.4, "ripe pears"),
            "/chunk.js": after(0.4, script(FILL)),
            "/worker.js": script("setTimeout(() => postMessage('ripe pears'), 300)"),
            "/events": after(0.3, Reply("data: ripe pears\n\n", type="text/event-stream")),
        }
    )
    assert "ripe pears" in await shown(browser, site.url())


async def test_waits_longer_while_a_page_says_that_it_is_loading(browser, serve):
    site = serve({"/": shell(f"setTimeout(() => {{ {FILL} }}, 4200)", "<p id=root>Loading…</p>")})
    assert "ripe pears" in await shown(browser, site.url())


async def test_renders_a_real_react_app(browser, serve, npm_file):
    app = """const e = React.createElement;
        const Lazy = React.lazy(() => import('/list.js'));
        ReactDOM.createRoot(root).render(
            e(React.Suspense, {fallback: 'Loading...'}, e('h1', null, 'Harvest'), e(Lazy)))"""
    lazy = """export default function List() {
        const [rows, setRows] = React.useState([]);
        React.useEffect(() => { fetch('/rows').then(r => r.json())
            .then(rows => React.startTransition(() => setRows(rows))) }, []);
        return rows.map(row => React.createElement('li', {key: row}, row)) }"""
    libraries = (
        '<div id=root></div><script src="/react.js"></script><script src="/dom.js"></script>'
    )
    site = serve(
        {
            "/": shell(app, libraries),
            "/react.js": script(npm_file("react@18.3.1", "umd/react.production.min.js")),
            "/dom.js": script(npm_file("react-dom@18.3.1", "umd/react-dom.production.min.js")),
            "/list.js": script(lazy),
            "/rows": after(0.1, json.dumps([f"crate {n}" for n in range(3000)])),
        }
    )
    html = await shown(browser, site.url())
    assert "<h1>Harvest</h1>" in html
    assert html.count("<li>") == 3000


async def test_renders_a_real_vue_app_that_routes_on_the_client(browser, serve, npm_file):
    app = """Vue.createApp({
        data: () => ({ text: '' }),
        async mounted() {
            if (location.pathname == '/') history.replaceState(null, '', '/trees/pear#top');
            this.text = await (await fetch('/api' + location.pathname)).text();
        },
        template: '<p v-if="!text">Loading</p><article v-else>{{ text }}</article>',
    }).mount('#app')"""
    site = serve(
        {
            "*": shell(app, '<div id="app"></div><script src="/vue.js"></script>'),
            "/vue.js": script(npm_file("vue@3.5.13", "dist/vue.global.prod.js")),
            "/api/trees/pear": "Pears ripen off the tree.",
            "/api/trees/plum": "Plums ripen on it.",
        }
    )
    response = await get(browser, site.url())
    assert response.url == site.url("/trees/pear")
    assert "<article>Pears ripen off the tree.</article>" in markup(response)
    assert "Plums ripen on it." in await shown(browser, site.url("/trees/plum"))


@pytest.mark.parametrize(
    "restless",
    [
        "setInterval(() => root.textContent = Date.now(), 20)",
        "setInterval(() => root.append('more '), 20)",
        "setInterval(() => fetch('/poll'), 50)",
        "fetch('/never')",
    ],
)
async def test_a_page_that_never_settles_is_read_within_its_deadline(browser, serve, restless):
    site = serve({"/": shell(restless, ARTICLE), "/poll": "", "/never": after(20, "")})
    assert PROSE in await shown(browser, site.url(), timeout=6)


async def test_a_shell_whose_data_never_comes_is_a_timeout(browser, serve):
    site = serve({"/": shell("fetch('/never')"), "/never": after(20, "")})
    error = await failure(browser, site.url(), timeout=1.5)
    assert (error.cause, error.retryable) == ("timeout", True)


@pytest.mark.parametrize("answer", [Reply(status=503), lambda hit: None])
async def test_a_shell_whose_data_fails_is_retried_rather_than_stored(browser, serve, answer):
    load = "fetch('/data').then(r => r.json()).then(text => root.textContent = text)"
    site = serve({"/": shell(load), "/article": shell(load, ARTICLE), "/data": answer})
    error = await failure(browser, site.url())
    assert (error.cause, error.retryable) == ("incomplete page", True)
    assert PROSE in await shown(browser, site.url("/article"))


async def test_dialogs_and_popups_hold_nothing_up(browser, serve):
    noisy = """alert('hello'); onbeforeunload = event => event.preventDefault(); open('/popup');
        root.textContent = confirm('sure?') + ' ' + prompt('name?')"""
    site = serve({"/": shell(noisy), "/popup": "popup", "/next": filled("next")})
    assert "false null" in await shown(browser, site.url())
    response = await get(browser, site.url("/next"))
    assert "next" in markup(response)
    assert not any("popup" in page.url for page in response.browser_page.context.pages)


async def test_frames_are_part_of_the_content(browser, serve):
    late = "setTimeout(() => root.innerHTML = '<a href=leaf>far away</a>', 300)"
    other = serve({"/deep/": shell(late)}, host="127.0.0.2")
    site = serve(
        {
            "/": """<p>before</p><iframe src="/inner"></iframe><p>after</p>
                <iframe src="/tracker" style="display: none"></iframe>
                <iframe sandbox srcdoc="<b>boxed</b>"></iframe>
                <div style="height: 20000px"></div><iframe loading="lazy" src="/low"></iframe>""",
            "/inner": f'<p>inside</p><iframe src="{other.url("/deep/")}"></iframe>',
            "/tracker": "tracking",
            "/low": "far down",
        }
    )
    html = await shown(browser, site.url())
    places = [html.index(word) for word in ("before", "inside", "far away", "after", "far down")]
    assert places == sorted(places)
    assert f'href="{other.url("/deep/leaf")}"' in html
    assert "<div><b>boxed</b></div>" in html
    assert "tracking" not in html


async def test_the_frames_of_a_frameset_are_read(browser, serve):
    frames = '<frameset cols="50%,50%"><frame src="/a"><frame src="/b"></frameset>'
    site = serve({"/": frames, "/a": "<p>menu</p>", "/b": "<p>text</p>"})
    html = await shown(browser, site.url())
    assert "<p>menu</p>" in html
    assert "<p>text</p>" in html
    assert "<frameset" not in html


async def test_open_shadow_roots_are_read_as_they_are_shown(browser, serve):
    define = """let made = 0;
        customElements.define('x-card', class extends HTMLElement { constructor() {
            super(); made++;
            this.attachShadow({mode: 'open'}).innerHTML =
                '<h2><slot name=title>untitled</slot></h2><x-note></x-note><slot></slot>' } });
        customElements.define('x-note', class extends HTMLElement { connectedCallback() {
            this.attachShadow({mode: 'open'}).innerHTML = '<i>note ' + made + '</i>' } })"""
    body = "<x-card>body<b slot=title>Title</b><u slot=none>unshown</u></x-card>"
    html = await shown(browser, serve({"/": shell(define, body)}).url())
    assert html.index("Title") < html.index("<i>note 1</i>") < html.rindex(">body<")
    assert "untitled" not in html
    assert "unshown" not in html


async def test_the_result_is_utf8_without_notes_for_those_without_javascript(browser, serve):
    page = shell("root.append('\\ud800')", "<p id=root>café</p><noscript>Turn it on</noscript>")
    site = serve({"/": Reply(page.encode("cp1252"), type="text/html; charset=windows-1252")})
    response = await get(browser, site.url())
    assert response.rendered
    assert response.headers["content-type"] == "text/html; charset=utf-8"
    assert "café\ufffd" in markup(response)
    assert "Turn it on" not in markup(response)


@pytest.mark.parametrize(
    "policy", ["default-src 'none'", "sandbox", "require-trusted-types-for 'script'"]
)
async def test_a_strict_content_policy_does_not_stop_reading(browser, serve, policy):
    page = f"{ARTICLE}<p><template shadowrootmode=open>shaded</template></p>"
    site = serve({"/": Reply(page, headers={"Content-Security-Policy": policy})})
    html = await shown(browser, site.url())
    assert PROSE in html
    assert "<p>shaded</p>" in html


async def test_images_fonts_and_media_are_not_loaded(browser, serve):
    page = f"""<style>@font-face {{ font-family: x; src: url(/font) }}
        p {{ font-family: x; background: url(/background) }}</style>
        <p>{PROSE}</p><img src="/image" onerror="this.src = '/broken'">
        <video src="/video" autoplay muted></video>"""
    site = serve({"/": page})
    assert 'src="/image"' in await shown(browser, site.url())
    assert site.targets == ["/"]
