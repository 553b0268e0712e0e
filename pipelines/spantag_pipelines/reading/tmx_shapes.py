"""A program writes a memory's units in a few shapes, so lxml need parse only one unit of each.

The shape is parsed with a mark in place of each value, which shows the column that the value goes to. Later
units that differ from it only in plain values are matched, several times faster than they are parsed.
"""

import re
from collections.abc import Callable
from html import unescape

from lxml import etree

from spantag_pipelines.reading.fields import Row
from spantag_pipelines.reading.records import Fault

_MOST_SHAPES, _MOST_MISSES, _LONGEST_UNIT = 16, 500, 10_000
_MARK = "\ue000"
# A text, or the value of an attribute that names no column.
_VALUE = re.compile(r'(>)[^<>]+(?=</(?:seg|prop|note)>)|( (?!lang=|type=|xmlns=)\w+=")[^"<>]*(?=")')
# What XML takes as it is, and its own five entities.
_PLAIN = r"(?:[^<>&\x00-\x08\x0b-\x1f\ufffe\uffff%s]++|&(?:amp|lt|gt|quot|apos);)"
_TEXT, _ATTRIBUTE = f"({_PLAIN % ''}++)", "({}*+)".format(_PLAIN % r'"\t\n')


class Shapes:
    def __init__(self, read: Callable[[etree._Element], list[Row]], parser: etree.XMLParser) -> None:
        self._read, self._parser = read, parser
        self._known: list[tuple[re.Pattern[str], list[tuple[str, int]]]] = []
        self._tried: set[str] = set()
        self._misses = 0

    def match(self, unit: bytes) -> Row | None:
        try:
            text = unit.decode()
        except UnicodeDecodeError:
            return None
        for pattern, columns in self._known:
            if found := pattern.fullmatch(text):
                values = [*map(unescape, found.groups())] if "&" in text else found.groups()
                return {name: values[slot] for name, slot in columns}
        self._misses += 1
        if len(self._tried) < _MOST_SHAPES and self._misses < _MOST_MISSES and len(text) < _LONGEST_UNIT:
            self._learn(text)
        return None

    def _learn(self, text: str) -> None:
        pattern, probe, slots, at = "", "", {}, 0
        for slot, value in enumerate(_VALUE.finditer(text)):
            markup, mark = text[at : value.end(value.lastindex or 0)], f"{_MARK}{slot}"
            pattern += re.escape(markup) + (_TEXT if value[1] else _ATTRIBUTE)
            probe, slots[mark], at = probe + markup + mark, slot, value.end()
        pattern, probe = pattern + re.escape(text[at:]), probe + text[at:]
        if probe in self._tried:
            return
        self._tried.add(probe)
        if _MARK in text or any(sign in probe for sign in ("<!", "<?", "'")):  # a mark may be misplaced
            return
        try:
            [row] = self._read(etree.fromstring(probe, self._parser))
        except (etree.XMLSyntaxError, Fault):
            return
        if all(value in slots and _MARK not in name for name, value in row.items()):
            self._known.append((re.compile(pattern), [(name, slots[value]) for name, value in row.items()]))
