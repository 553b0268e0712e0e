"""Markup as it is published, which is seldom well formed, as a stream of events.

lxml's HTML parser forgives unquoted attributes and missing end tags, and knows no outside entities. Each tag
is given a prefix, so that the parser sees no meaning in `title` or `source`, and its own byte offset.
"""

import codecs
import re
from collections.abc import Iterator
from html import escape
from typing import Any

from lxml import etree

from spantag_core.encodings import HEAD_BYTES
from spantag_pipelines.reading.records import DAMAGED_FILE, Fault

START, END, TEXT, SERIES = range(4)
Event = tuple[int, str, Any]
"""The kind; an element's name in lower case, or text; and the attributes, with the offset under `OFFSET`,
or the `Plain` elements of a series."""
Plain = tuple[int, dict[str, str], str, str]
"""An offset, attributes, text, and the white space that follows."""
OFFSET = "x-offset"
INVALID = "\ufdd0"
"""A noncharacter, which stands before the `\\xNN` of each invalid byte."""

BARE_AMPERSAND = re.compile(rb"&(?!\w{1,32};|#[0-9]{1,8};|#[xX][0-9a-fA-F]{1,8};)")
_NAME = rb"[A-Za-z_\x80-\xff][\w:.\x80-\xff-]{0,99}+"
_VALUE = rb"""(?:"[^"<]*+"|'[^'<]*+'|[^\s"'<>]++)"""
_TOKEN = re.compile(
    rb"<(?:(?P<start>%b)(?P<attributes>(?:\s++%b\s*+=\s*+%b)*+\s*+/?|\s++[\w:-]++=[^<>]*+)>"
    rb"|/(?P<end>%b)\s*+>|(?P<section>!\[CDATA\[|!--)|(?P<declaration>[?!][A-Za-z][^<>]*+>))?"
    % (_NAME, _NAME, _VALUE, _NAME)
)
_END_TAG = re.compile(rb"</(%b)" % _NAME)
# Segments come by the thousand, one after another, and so plain that the parser would only slow them.
_PLAIN = rb'((?: [a-z]++="[^"<>&\0-\x1f]*+")*+)>([^<&\0-\x08\x0b-\x1f]*+)</\1>((?:[ \t\n]|\r\n)*+)'
_PLAIN_ELEMENT = re.compile(rb"<([A-Za-z]{1,99})" + _PLAIN)
_PLAIN_ATTRIBUTE = re.compile(r' ([a-z]+)="([^"]*)"')
_SHORTEST_SERIES = 4
_NONE: dict[str, str] = {}
_LINE_BREAKS = (b"br", b"hr", b"p", b"li")


def _mark_invalid(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return INVALID + error.object[error.start : error.end].decode("ascii", "backslashreplace"), error.end


codecs.register_error("spantag.markup", _mark_invalid)


class _Collector:
    """The parser's target, for one run of markup between two `<x->` marks."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.open: list[str] = []
        self.marks = 0
        self.series: Iterator[Event] = iter(())  # one for each `<x-->`

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if tag == "x-":
            self.marks += 1
        elif tag == "x--":
            self.events.append(next(self.series))
        elif self.marks == 1:
            self.open.append(tag)
            self.events.append((START, tag[2:], attributes))

    def end(self, tag: str) -> None:
        if self.marks == 1 and self.open and tag == self.open[-1]:
            self.events.append((END, self.open.pop()[2:], _NONE))

    def data(self, text: str) -> None:
        if self.marks == 1:
            self.events.append((TEXT, text, _NONE))

    def close(self) -> None:
        pass


def events(chunks: Iterator[bytes], wanted: set[str]) -> Iterator[Event]:
    """Elements that the markup leaves open get no end."""
    collector = _Collector()
    parser = etree.HTMLParser(target=collector, huge_tree=True, no_network=True)
    decoder = codecs.getincrementaldecoder("utf-8")("spantag.markup")
    # A parser keeps all that it was fed, so each run is a document, in which the open elements open again.
    for data, series in _prepared(chunks, {name.encode() for name in wanted}):
        collector.events, collector.marks, collector.series = [], 0, iter(series)
        reopened = "".join(f"<{tag}>" for tag in collector.open)
        parser.feed(f"<html><body>{reopened}<x-></x->{decoder.decode(data)}<x-></x->")
        parser.close()
        if collector.marks != 2:
            raise Fault(DAMAGED_FILE, "the markup has a tag that never ends, or nests without end")
        yield from collector.events


def _prepared(chunks: Iterator[bytes], wanted: set[bytes]) -> Iterator[tuple[bytes, list[Event]]]:
    """A bare `<name>` that nothing closes is text, as in `List<String>` and in titles of books."""
    closed: set[bytes] = set()
    closer, is_first = b"", True
    for position, data in _whole_tags(chunks):
        if len(closed) < 10_000:
            closed.update(name.lower() for name in set(_END_TAG.findall(data)))
        out, series, at = [], [], 0
        while at < len(data):
            if closer:
                end = data.find(closer, at)
                if closer == b"]]>":
                    section = data[at : end if end >= 0 else None].decode("latin-1")
                    out.append(escape(section, quote=False).encode("latin-1"))
                at, closer = (end + 3, b"") if end >= 0 else (len(data), closer)
                continue
            for token in _TOKEN.finditer(data, at):
                out.append(data[at : token.start()])
                at, kind = token.end(), token.lastgroup
                if kind == "end":
                    out.append(b"</x-%b>" % token["end"])
                elif kind == "attributes":
                    name, attributes = token["start"].lower(), token["attributes"]
                    if name in wanted and name in closed:
                        elements, end = _series(data, token.start(), position)
                        if elements:
                            out.append(b"<x--></x-->")
                            series.append((SERIES, name.decode(), elements))
                            at, is_first = end, False
                            break
                    if attributes.count(b'"') % 2 and b"'" not in attributes:
                        attributes += b'"'  # or the value would run on into the text
                    if (
                        name in closed
                        or name in wanted
                        or is_first
                        or (attributes and name not in _LINE_BREAKS)
                    ):
                        if name in wanted and name not in closed:
                            out.append(b"</x-%b>" % name)  # SGML may leave end tags out
                        out.append(b'<x-%b x-offset="%d" %b>' % (name, position + token.start(), attributes))
                    else:
                        out.append(b"\n" if name in _LINE_BREAKS else b"&lt;" + token[0][1:])
                    is_first = False
                elif kind == "section":
                    closer = b"-->" if token["section"] == b"!--" else b"]]>"
                    break
                elif kind is None:
                    out.append(b"&lt;")
            else:
                out.append(data[at:])
                break
        yield BARE_AMPERSAND.sub(b"&amp;", b"".join(out)), series


def _series(data: bytes, at: int, position: int) -> tuple[list[Plain], int]:
    """The plain elements of one name that start at `at`, unless they are few, and where they end."""
    found: list[re.Match[bytes]] = []
    while (element := _PLAIN_ELEMENT.match(data, at)) and (not found or element[1] == found[0][1]):
        found.append(element)
        at = element.end()
    series = []
    for element in found if len(found) >= _SHORTEST_SERIES else ():
        attributes: dict[str, str] = {}
        for name, value in _PLAIN_ATTRIBUTE.findall(element[2].decode("utf-8", "spantag.markup")):
            attributes.setdefault(name, value)
        text, space = element[3].decode("utf-8", "spantag.markup"), element[4].decode()
        series.append((position + element.start(), attributes, text, space))
    return series, at


def _whole_tags(chunks: Iterator[bytes]) -> Iterator[tuple[int, bytes]]:
    """Runs of bytes with their offsets, cut inside no tag, entity or end of a section."""
    position, data = 0, b""
    for chunk in chunks:
        data += chunk
        if len(data) < HEAD_BYTES:
            continue
        cut = data.rfind(b"<", len(data) - HEAD_BYTES // 2)
        if cut < 0:
            cut = len(data) - len(re.search(rb"(?:&[#\w]*|[\]\r-]*)\Z", data[-40:])[0])  # type: ignore[index]
        yield position, data[:cut]
        position, data = position + cut, data[cut:]
    yield position, data
