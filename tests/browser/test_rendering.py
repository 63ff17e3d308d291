import msgspec
import pytest

from skitter.rendering import Click, InfiniteScroll, Press, Render, Scroll, Type, Wait


def test_a_render_survives_storage():
    actions = [Wait("a"), Wait(seconds=1), Click("a", True), Type(None, ""), Press("Tab")]
    render = Render(actions=[*actions, Scroll("up", 5), InfiniteScroll(3)], screenshot="full_page")
    for codec in (msgspec.json, msgspec.msgpack):
        assert codec.decode(codec.encode(render), type=Render) == render


@pytest.mark.parametrize(
    "build",
    [
        lambda: Render(mode="sometimes"),
        lambda: Render(mode="never", pdf=True),
        lambda: Render(wait=-1),
        lambda: Render(wait_for=""),
        lambda: Render(screenshot=True),
        lambda: Render(actions=["click"]),
        lambda: Wait(),
        lambda: Wait("a", 1),
        lambda: Click(3),
        lambda: Scroll(pixels=0),
        lambda: InfiniteScroll(None),
        lambda: msgspec.json.decode('{"actions": [{"type": "script"}]}', type=Render),
        lambda: msgspec.json.decode('{"script": "alert(1)"}', type=Render),
    ],
)
def test_bad_values_are_refused(build):
    with pytest.raises((TypeError, ValueError, msgspec.ValidationError)):
        build()
