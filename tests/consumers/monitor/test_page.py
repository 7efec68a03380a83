import pytest

from tests.support.kafka import tickets

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture
def expect(page):
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    return lambda selector: expect(page.locator(selector))


def try_out(page, text):
    page.get_by_label("Try a message").fill(text)
    page.get_by_role("button", name="Predict").click()


def test_the_page_follows_the_stream_and_explains_a_message(serve, page, expect):
    served, errors, requests = serve(), [], []
    page.on("console", lambda message: errors.append(message.text))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(served.url)
    expect("#state").to_have_text("Running")
    expect("#accuracy b").to_have_text("–")
    try_out(page, "hello")
    expect("#verdict").to_have_text("The model has learned nothing yet.")

    served.feed(tickets(500))
    expect("#accuracy b").to_have_text(f"{served.daemon.status().accuracy:.1%}")
    expect("#lag b").to_have_text("0")
    expect("#mix tr").to_have_count(5)
    try_out(page, "The courier lost my parcel")
    expect("#verdict").to_contain_text("shipping")
    expect("#reasons").to_contain_text("courier")
    assert not errors and all(url.startswith(served.url) for url in requests)

    try_out(page, '{"text": ')
    expect("#verdict").to_contain_text("send a JSON object")
    expect("#details").to_be_hidden()
    served.daemon.stop()
    expect("#state").to_have_text("No answer from the daemon")


def test_users_text_stays_text(serve, page, expect):
    served = serve(model="mixed")
    labels = [MARKUP, "</script>" + "长" * 200]
    served.feed([{MARKUP: f"some words {n % 2}", "label": labels[n % 2]} for n in range(40)])
    page.set_viewport_size({"width": 400, "height": 800})
    page.goto(served.url)
    try_out(page, "other words 0")
    for place in ("#verdict", "#mix", "#chances", "#reasons", "#why", "#fields"):
        expect(place).to_contain_text(MARKUP)
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_a_browser_signs_in_with_the_token(serve, browser, monkeypatch):
    monkeypatch.setenv("STREAMNB_HTTP_TOKEN", "abc")
    served = serve()
    served.feed(tickets(100))
    with browser.new_context(http_credentials={"username": "", "password": "abc"}) as context:
        page = context.new_page()
        page.goto(served.url)
        try_out(page, '{"text": "my password is locked"}')
        page.locator("#verdict", has_text="account").wait_for()
        assert page.locator("#details").is_visible()
