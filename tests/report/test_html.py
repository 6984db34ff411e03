"""The page is read back with a parser, as a browser would read it."""

from html.parser import HTMLParser

import pytest
import tensorflow as tf

from tests.helpers import TESTDATA
from tests.helpers.command import run_cli, save_program
from tfrewrite.report.findings import Findings, Outline
from tfrewrite.report.html.levels import fold
from tfrewrite.report.html.page import render_html
from tfrewrite.support.diagnostics import Blocker, Origin


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.elements.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)

    def having(self, key):
        return [attrs for _, attrs in self.elements if key in attrs]


@pytest.mark.slow
def test_a_click_on_a_blocker_or_a_cut_leads_to_its_reason_and_flags(tmp_path):
    model = save_program(tmp_path / "m", lambda x: tf.math.special.spence(tf.atan(x @ tf.ones([2, 9]))), x=[None, 2])
    outcome = run_cli(model, "--report=html")
    page = Page(outcome.out)
    cards = {attrs["id"]: attrs["class"] for attrs in page.having("id") if "class" in attrs}
    assert outcome.code == 1 and "--output_arrays=Atan" in page.texts
    assert {cards[attrs["data-card"]] for attrs in page.having("data-card")} == {"card blocker", "card cut"}
    assert "card repair" in cards.values() and not page.having("src") and not page.having("href")


@pytest.mark.slow
def test_a_loop_is_folded_and_each_output_has_its_error():
    page = Page(run_cli(TESTDATA / "lstm", "--report=html").out)
    assert any(text.startswith("While, ") for text in page.texts)
    assert any(text.endswith(", in LiteRT") for text in page.texts)
    assert {attrs["data-level"] for attrs in page.having("data-level")} <= {a["id"] for a in page.having("id")}


@pytest.mark.parametrize("place", [lambda n: (f"op{n}",), lambda n: (f"block{n // 100}", f"unit{n // 10}", f"op{n}")])
def test_no_level_of_ten_thousand_nodes_is_crowded(place):
    count = 10_000
    edges = tuple((n, n + 1) for n in range(count - 1))
    pending, seen = [fold(Outline(tuple(map(place, range(count))), ("Add",) * count, (), edges))], []
    while pending:
        item = pending.pop()
        assert len(item.items) <= 40
        pending += item.items
        seen += [] if item.items else item.nodes
    assert sorted(seen) == list(range(count))


def test_names_stay_text_and_several_models_make_a_table():
    name = """</text></svg><img src=x onerror="alert('é')"></script>"""
    outline = Outline(((name,),), (name,), (Origin(name),), ())
    found = Findings(
        path=name,
        status="unsupported",
        target=name,
        blockers=(Blocker(name, Origin(name), name, name),),
        outline=outline,
    )
    source = render_html([found, Findings(path="b", status="error", target="tflite", message=name)])
    page = Page(source)
    tags = [tag for tag, _ in page.elements]
    assert (tags.count("img"), tags.count("script"), tags.count("tr")) == (0, 1, 3)
    assert name in page.texts and source.isascii()
