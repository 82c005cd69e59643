"""Parse the parts of an HTML page that an index client cares about."""

from __future__ import annotations

import re
from html.parser import HTMLParser

_MAX_TEXT_LENGTH = 4096
# Python's parser raises on these two: a character's number of thousands of digits, and an unknown marked section.
_HUGE_CHARACTER = re.compile(r"&#\d{100,};?")
_MARKED_SECTION = "<!["


class HtmlPage(HTMLParser):
    """A parser that collects a page's links and meta tags, and the signs that it is no whole index page."""

    def __init__(self) -> None:
        super().__init__()
        self.anchors: list[dict[str, str]] = []
        """The attributes of each link. One that has no value, such as a bare `data-yanked`, is empty."""
        self.meta: dict[str, str] = {}
        self.base = ""
        self.text = ""
        """The start of what a reader would see, by which an empty project is told from a login page."""
        self.has_form = False
        self.unclosed = False
        """Whether the page opens `<html>` or `<body>` and closes neither, which HTML allows."""
        self.ends_in_a_tag = False

    def is_cut_short(self, *, is_whole: bool) -> bool:
        """Whether the page ends too early.

        Closing tags are optional, so their lack counts only where the transfer may have been cut unnoticed.
        """
        return self.ends_in_a_tag or (self.unclosed and not is_whole)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        values = {name: value or "" for name, value in attrs}
        if tag == "a" and values.get("href"):
            self.anchors.append(values)
        elif tag == "base" and not self.base:
            self.base = values.get("href", "")
        elif tag == "meta":
            self.meta[values.get("name", "")] = values.get("content", "")
        elif tag in ("form", "input"):
            self.has_form = True
        elif tag in ("html", "body"):
            self.unclosed = True

    def handle_endtag(self, tag: str) -> None:
        if tag in ("html", "body"):
            self.unclosed = False

    def handle_data(self, data: str) -> None:
        if len(self.text) < _MAX_TEXT_LENGTH:
            self.text += data


def read_html(text: str) -> HtmlPage:
    """Parse a page, after taking out what Python's parser would raise on."""
    parser = HtmlPage()
    parser.feed(_HUGE_CHARACTER.sub("\ufffd", text).replace(_MARKED_SECTION, "<!"))
    parser.ends_in_a_tag = text.rfind("<") > text.rfind(">")
    return parser
