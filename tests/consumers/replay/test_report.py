from itertools import pairwise
from pathlib import Path

import pytest

from tests.support.generated import messages

HOSTILE = [
    "<script>alert(1)</script>",
    '"><img src=x onerror=alert(1)>',
    "</text></svg><b id=x>",
    r"$\frac{$ {{7*7}}",
]

# Text of each chart that a browser would cut off.
CLIPPED = """() => [...document.querySelectorAll('svg text')].filter(text => {
    const inner = text.getBoundingClientRect(), outer = text.closest('svg').getBoundingClientRect();
    return inner.left < outer.left - 1 || inner.right > outer.right + 1
        || inner.top < outer.top - 1 || inner.bottom > outer.bottom + 1;
}).map(text => text.textContent)"""


@pytest.fixture
def report(replay, write, page):
    def show(rows, *flags):
        result = replay(write(rows), "--report=report.html", "--json", *flags)
        address, requests = Path("report.html").resolve().as_uri(), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address)
        assert requests == [address]
        assert page.evaluate(CLIPPED) == []
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        return result.json

    return show


def test_the_page_shows_the_replay(report, page, rows):
    swapped = [row | {"label": {"c0": "c1", "c1": "c2", "c2": "c0"}[row["label"]]} for row in rows]
    summary = report(rows * 3 + swapped, "--compare=multinomial,bernoulli")
    assert f"{summary['accuracy']:.2%}" in page.inner_text(".score")
    assert summary["model"] in page.inner_text("#comparison tbody tr")
    assert page.locator("#curve #drifts path").count() == len(summary["drifts"]) > 0
    assert page.locator("#reliability svg").is_visible()
    cells = page.locator("#confusion svg text").all_text_contents()
    assert f"{summary['confusion']['c0']['c1']:,}" in cells
    assert page.locator("#terms .term").count() == 30


@pytest.mark.parametrize("flags", [[], ["--delay=2000"], ["--half-life=5000"]], ids=str)
def test_a_wrong_label_leads_the_mistakes(report, page, flags):
    pair = [{"text": "refund invoice", "label": "billing"}, {"text": "crash", "label": "bug"}]
    rows = [*pair * 1500, {"text": "refund invoice again", "label": "bug"}, *pair * 1500]
    report(rows, "--model=multinomial", *flags)
    first = page.locator(".mistake").first
    assert "Labelled bug, predicted billing" in first.inner_text()
    assert "refund invoice again" in first.inner_text()
    assert {"refund", "invoice"} <= set(first.locator(".wrong bdi").all_inner_texts())


def test_150_classes_in_chinese_stay_readable(report, page):
    names = {f"c{n}": f"售后服务与退换货问题第{n}类" for n in range(150)}
    report([{"text": x["text"], "label": names[y]} for x, y in messages(3000, classes=150)])
    assert "20 most confused of 150" in page.inner_text("#confusion h2")
    assert page.locator("#classes tbody tr").count() == 150
    labels = page.locator("#confusion svg text", has_text="售后").all()
    boxes = [label.bounding_box() for label in labels[20:]]
    assert len(boxes) == 20
    assert all(11 <= a["height"] <= b["y"] - a["y"] for a, b in pairwise(boxes))


def test_users_text_stays_text(report, page):
    rows = [
        {HOSTILE[0]: HOSTILE[1], "text": f"{HOSTILE[2]} w{n % 5}", "label": HOSTILE[n % 4]}
        for n in range(99)
    ]
    report(rows, "--categorical", HOSTILE[0])
    assert page.locator("script, img, #x").count() == 0
    assert all(label in page.inner_text("#classes") for label in HOSTILE)
    assert set(HOSTILE[2:]) <= set(page.locator("#confusion svg text").all_text_contents())
    assert HOSTILE[2] in page.inner_text("#mistakes")


def test_a_tiny_log_on_a_narrow_screen(report, page):
    page.set_viewport_size({"width": 390, "height": 800})
    assert report([{"text": "a", "label": "x"}, {"text": "b", "label": "y"}])["accuracy"] == 0
