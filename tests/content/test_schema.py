import pickle
import re

import pytest

from skitter.content import Page, Schema
from skitter.errors import ContentError

SHOP = Page.from_html(
    """<h1>Shop</h1>
<div class=card data-id=7><a href=/p/7><h2> Oak
  chair</h2></a><b class=price>$1,299.50</b><img src=data:, data-src=c.jpg><i class=sale></i>
<time datetime=2024-03-05>Tuesday</time><ul><li>oak<li>seat</ul><p>Very <b>solid</b></p>
<address><b>Al</b></address></div>
<div class=card><h2>Stool</h2><b class=price>ask us</b></div>""",
    "https://example.com/shop/",
)


def test_records():
    schema = Schema(
        {
            "css": ".card",
            "fields": {
                "name": "h2",
                "id": {"attr": "data-id", "type": "integer"},
                "price": {"css": ".price", "type": "number", "default": 0},
                "url": {"css": "a", "type": "url"},
                "image": {"css": "img", "type": "url"},
                "sale": {"css": ".sale", "type": "boolean"},
                "added": {"css": "time", "type": "date"},
                "tags": {"xpath": ".//li/text()", "many": True},
                "count": {"xpath": "count(.//li)", "type": "integer"},
                "about": {"css": "p", "type": "markdown"},
                "maker": {"css": "address", "fields": {"name": {"css": "b", "type": "html"}}},
            },
        }
    )
    chair, stool = SHOP.extract(pickle.loads(pickle.dumps(schema)))
    assert chair == {
        "name": "Oak chair",
        "id": 7,
        "price": 1299.5,
        "url": "https://example.com/p/7",
        "image": "https://example.com/shop/c.jpg",
        "sale": True,
        "added": "2024-03-05",
        "tags": ["oak", "seat"],
        "count": 2,
        "about": "Very **solid**",
        "maker": {"name": "<b>Al</b>"},
    }
    absent = {"name": "Stool", "price": 0, "sale": False, "tags": [], "count": 0}
    assert stool == dict.fromkeys(chair) | absent


def test_one_record_from_json():
    assert SHOP.extract(Schema.from_json('{"fields": {"name": "h1"}}')) == {"name": "Shop"}
    with pytest.raises(ValueError, match="not valid JSON"):
        Schema.from_json("{")


def test_a_required_field():
    price = {"css": ".price", "type": "number", "required": True}
    with pytest.raises(ContentError, match="'price' found no value of type number"):
        SHOP.extract({"css": ".card", "fields": {"price": price}})


@pytest.mark.parametrize(
    ("text", "options", "value"),
    [
        ("1.299,50 €", {}, 1299.5),
        ("1\xa0299,5 kr", {}, 1299.5),
        ("₹1,29,999", {}, 129999),
        ("12,5", {}, 12.5),
        ("0,125", {}, 0.125),
        ("1,299", {}, 1299),
        ("1.299", {}, 1.299),
        ("1.299", {"decimal": ","}, 1299),
        ("1.299 votes", {"type": "integer"}, 1299),
        ("4.5 out of 5.", {}, 4.5),
        ("4.5", {"type": "integer"}, None),
        ("-$.50", {}, -0.5),
        ("SKU-12", {"type": "integer"}, 12),
        ("9007199254740993", {"type": "integer"}, 9007199254740993),
        ("1e999", {}, None),
        ("1.2.3", {}, None),
    ],
)
def test_numbers(text, options, value):
    schema = {"fields": {"n": {"css": "p", "type": "number", **options}}}
    assert Page.from_html(f"<p>{text}").extract(schema) == {"n": value}


@pytest.mark.parametrize(
    ("field", "problem"),
    [
        ("a[", "not a valid CSS selector"),
        ({"xpath": "//a["}, "expected a node test"),
        ({"xpath": "nope()"}, "nope"),
        ({"css": "a", "xpath": "a"}, "not both"),
        ({"selector": "a"}, "unknown field `selector`"),
        ({"type": "money"}, "money"),
        ({"fields": {}}, "at least one"),
        ({"required": True, "default": 1}, "no default"),
        (3, "got `int`"),
    ],
)
def test_a_mistake_names_its_field(field, problem):
    with pytest.raises(ValueError, match=rf"'maker\.name': .*{re.escape(problem)}"):
        Schema({"fields": {"maker": {"fields": {"name": field}}}})


def test_a_schema_that_holds_itself():
    schema = {"fields": {}}
    schema["fields"]["again"] = schema
    with pytest.raises(ValueError, match="nest"):
        Schema(schema)
