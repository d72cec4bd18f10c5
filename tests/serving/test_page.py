"""The page, in a real browser."""

import shutil

import pytest

from tests.serving.conftest import png

pytest.importorskip("gradio")
playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
FLAGS += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
MARKUP = "<img src=x onerror=\"document.title='ran'\"> Is <b>it</b> red?"

pytestmark = pytest.mark.skipif(not BROWSER, reason="There is no Chromium.")


@pytest.fixture
def page(address):
    """It must ask no other host for anything, and have no error in its scripts."""
    expect.set_options(timeout=30_000)
    with playwright.sync_playwright() as driver:
        page = driver.chromium.launch(executable_path=BROWSER, args=FLAGS).new_page(
            viewport={"width": 390, "height": 800}
        )
        fetched, errors = [], []
        page.on("request", lambda request: fetched.append(request.url))
        page.on("pageerror", lambda error: errors.append(error.message))
        yield page
    assert [url for url in fetched if not url.startswith((address, "data:", "blob:"))] == errors == []


def choose(page, name, content):
    page.get_by_label("Photo", exact=True).set_input_files({"name": name, "mimeType": "image/png", "buffer": content})


def ask(page, question):
    page.get_by_label("Question").fill(question)
    page.get_by_role("button", name="Ask").click()


def test_a_visit(page, address, answerer):
    page.goto(address)
    result = page.locator("#result")
    ask(page, "What color is the cube?")
    expect(result).to_have_text("Choose a photo first.")

    choose(page, "first.png", png(0))
    ask(page, "What color is the cube?")
    first = answerer(png(0), "What color is the cube?")
    expect(result.locator(".answer")).to_have_text(first.answer)
    expect(result.locator(".confidence")).to_contain_text(f"{first.confidence:.0%}")
    expect(result.locator("th")).to_have_text([candidate.answer for candidate in first.candidates])
    expect(result.locator("img")).to_have_js_property("naturalWidth", 640)
    first_picture = result.locator("img").get_attribute("src")

    choose(page, "<b>notes.png", b"This is no photo.")
    expect(result).to_be_empty()
    expect(page.locator("#photo-field span")).to_have_text("<b>notes.png")
    ask(page, "What color is the cube?")
    expect(result).to_contain_text("That file is not a photo.")

    choose(page, "second.png", png(1))
    page.get_by_label("Choices").fill("<i>red</i>, green")
    page.get_by_label("Question").fill(MARKUP)
    page.get_by_label("Question").press("Enter")
    expect(result.locator(".question")).to_have_text(MARKUP)
    expect(result.locator(".answer")).to_have_text(answerer(png(1), MARKUP, choices=["<i>red</i>", "green"]).answer)
    expect(result.locator("b, th i")).to_have_count(0)
    assert result.locator("img").get_attribute("src") != first_picture
    assert page.title() == "Ask about a photo"
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_the_routes_own_page_needs_no_other_host(page, address):
    page.goto(f"{address}/docs")
    expect(page.locator(".opblock-summary-path")).to_have_text(["/health", "/answer", "/answers", "/explain"])
