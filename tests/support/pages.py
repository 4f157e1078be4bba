"""Reading a report as its reader would: in Chromium, or for speed only as a tree of elements."""

import os
import shutil
from contextlib import contextmanager
from html.parser import HTMLParser
from xml.etree.ElementTree import Element, SubElement

from playwright.sync_api import sync_playwright

from tests.support.needs import unavailable

_VOID = {"meta", "link"}
_CLOSED_BY = {"td": {"td", "th"}, "th": {"td", "th"}, "tr": {"td", "th", "tr"}}
_QUIET = (
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update"),
)


class _Tree(HTMLParser):
    def __init__(self):
        super().__init__()
        self.open = [Element("document")]

    def handle_starttag(self, tag, attributes):
        while self.open[-1].tag in _CLOSED_BY.get(tag, ()):
            self.open.pop()
        element = SubElement(self.open[-1], tag, {name: value or "" for name, value in attributes})
        self.open += [] if tag in _VOID else [element]

    def handle_endtag(self, tag):
        while self.open.pop().tag != tag:
            pass

    def handle_data(self, data):
        SubElement(self.open[-1], "#text").text = data


def tree_of(html):
    parser = _Tree()
    parser.feed(html)
    parser.close()
    return parser.open[0]


def text_of(element):
    return "".join(element.itertext())


def words_of(element):
    return " ".join(text_of(element).split())


def having(element, name):
    """The elements of that class."""
    return [each for each in element.iter() if name in each.get("class", "").split()]


def section(page, name):
    return page.find(f".//section[@id='{name}']")


def rows_of(element):
    return [[words_of(cell) for cell in row if cell.tag != "#text"] for row in element.iter("tr")]


@contextmanager
def opened(path, width=1280):
    """The page. Afterwards, it must have made no request and logged nothing."""
    names = (os.environ.get("ROLLBOOK_TEST_CHROMIUM", "chromium"), "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None) or unavailable("Chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_QUIET)
        page, requests, complaints = browser.new_page(viewport={"width": width, "height": 900}, offline=True), [], []
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda happened: complaints.append(str(happened)))
        page.goto(path.as_uri())
        yield page
        assert len(requests) == 1 and complaints == [], (requests, complaints)
        browser.close()
