"""XML and SGML: a row for each element that `--text-field` names.

Its attributes, those of the elements around it, and the plain elements beside it pass through as fields.
"""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from spantag_pipelines.reading import tags
from spantag_pipelines.reading.fields import ID_SUFFIX, SOURCE_FIELD, Row, light
from spantag_pipelines.reading.options import MAX_RECORD_BYTES, ReadOptions
from spantag_pipelines.reading.records import DAMAGED_FILE, EXCERPT_BYTES, Fault, Record, bad_bytes, too_large

# Higher than for JSON, because tags that are never closed seem to nest.
_MAX_DEPTH = 1000
_MAX_FIELDS = 200
_SEARCH_BYTES = 16 << 20
_ENDS_A_LINE = frozenset(("br", "p", "div", "li", "tr", "h1", "h2", "h3", "h4", "h5", "h6", "seg"))
_NOT_TEXT = ("script", "style")


class _Element:
    path: str | None = None
    """The `--text-field` that names it."""
    size = 0
    first_child: str | None = None
    has_text_element = is_resumed = False

    def __init__(self, name: str, position: int, attributes: dict[str, str]) -> None:
        self.name, self.position, self.attributes = name, position, attributes
        self.text: list[str] = []
        self.leaves: dict[str, str] = {}
        """The text of the children that have none of their own."""
        self.rows: dict[str, int] = {}
        """How many it has enclosed, by `--text-field`."""


class _Text(NamedTuple):
    """As it stood when it ended. An element that another interrupts goes on to a further text."""

    chain: list[_Element]
    """What encloses it, then its own element."""
    position: int
    text: str
    size: int


def records(chunks: Iterator[bytes], options: ReadOptions) -> Iterator[Record]:
    reader = _Reader(options)
    on_the_way = {*reader.paths, *".".join(options.text_fields).lower().split(".")}
    for kind, value, details in tags.events(chunks, on_the_way):
        if kind == tags.TEXT:
            reader.add_text(value)
            continue
        if kind == tags.START:
            reader.start(value, int(details.pop(tags.OFFSET)), details)
        elif kind == tags.SERIES:
            reader.add_series(value, details)
        else:
            reader.end(value)
        if reader.done:
            yield from reader.done
            reader.done.clear()
    reader.finish()
    yield from reader.done


class _Reader:
    def __init__(self, options: ReadOptions) -> None:
        self.options, self.id_field = options, options.id_field.lower()
        self.paths = {name: path for path in options.text_fields for name in _last_names(path)}
        self._ours = {self.id_field, options.text_field, SOURCE_FIELD}
        self.done: list[Record] = []
        self._open = [_Element("", 0, {})]
        self._inside: _Element | None = None  # the open element that holds a text
        self._waiting: list[_Text] = []  # those whose fields may follow
        self._holders: set[str] = set()  # the names of elements that are known to hold a text each
        self._seen: Counter[str] = Counter()
        self._has_found = False

    def add_text(self, text: str) -> None:
        element = self._inside or self._open[-1]
        if not text or element.size > MAX_RECORD_BYTES or self._open[-1].name in _NOT_TEXT:
            return
        if self._inside or element.first_child is None:
            element.text.append(text)
            element.size += len(text.encode())

    def start(self, name: str, position: int, attributes: dict[str, str]) -> None:
        element, parent = _Element(name, position, attributes), self._open[-1]
        if len(self._open) > _MAX_DEPTH:
            raise Fault(DAMAGED_FILE, f"elements are nested deeper than the limit of {_MAX_DEPTH} levels")
        if name in self.paths and ("." not in self.paths[name] or self._is_at(self.paths[name], name)):
            element.path, self._has_found = self.paths[name], True
        elif not self._has_found:
            self._seen[name] += len(self._seen) < _MAX_FIELDS
            if element.position > _SEARCH_BYTES:
                raise self._nothing_found()
        if self._inside and element.path:
            self._end_text(self._open[: self._open.index(self._inside) + 1])
        elif not self._inside:
            if name == parent.first_child:  # the children begin again, as in a flat list of records
                self._flush()
                parent.leaves = {}
            elif element.path and any(text.chain[-1].name == name for text in self._waiting):
                self._flush()
            parent.first_child = parent.first_child or name
        self._open.append(element)
        if element.path:
            self._inside = element
            for outer in self._open:
                outer.has_text_element = True

    def add_series(self, name: str, elements: list[tags.Plain]) -> None:
        """Once two texts have followed each other, only the last can get fields from what comes after it."""
        is_settled = False
        for number, (position, attributes, text, space) in enumerate(elements, 1):
            if is_settled and number < len(elements):
                element = _Element(name, position, attributes)
                element.path = self.paths[name]
                found = _Text([*self._open, element], position, text.strip(), len(text.encode()))
                self.done.append(self._record(found))
                continue
            self.start(name, position, attributes)
            is_text = self._inside is self._open[-1] and name not in _NOT_TEXT
            self.add_text(text)
            self.end(name)
            self.add_text(space.replace("\r", ""))
            if is_settled := is_text and not self._inside and 2 <= number < len(elements):
                self._flush()

    def _is_at(self, path: str, name: str) -> bool:
        return ".".join([*(outer.name for outer in self._open), name]).endswith(f".{path.lower()}")

    def end(self, name: str) -> None:
        element, parent = self._open[-1], self._open[-2]
        if element is self._inside:
            self._end_text(self._open[:])
            self._inside = None
            for outer in self._open[:-1]:
                if outer.path:
                    self._inside = outer
            if self._inside:
                self._inside.position, self._inside.is_resumed = element.position, True
            elif name != parent.first_child:
                self._holders.add(parent.name)
        elif self._inside:
            if name in _ENDS_A_LINE:
                self.add_text("\n")
        elif element.has_text_element:
            self._flush()
        elif name in self._holders and element.first_child:
            self._flush()
            cause = f"this <{name}> has no <{self.options.text_field}>"
            content = " ".join(element.leaves.values()).encode()
            self.done.append(Record(element.position, Fault("no_text", cause), content))
        elif element.text and element.first_child is None and len(parent.leaves) < _MAX_FIELDS:
            parent.leaves[name] = "".join(element.text).strip()
        self._open.pop()

    def _end_text(self, chain: list[_Element]) -> None:
        element = chain[-1]
        text = "".join(element.text).strip()
        if text or (element is self._open[-1] and not element.is_resumed):
            self._waiting.append(_Text(chain, element.position, text, element.size))
        element.text, element.size = [], 0
        if len(self._waiting) > _MAX_FIELDS:
            self._flush()

    def finish(self) -> None:
        if not self._has_found and (self._seen or "".join(self._open[0].text).strip("\ufeff \t\n")):
            raise self._nothing_found()
        if left_open := [e.name for e in self._open[1:] if e.has_text_element or e.name in self._holders]:
            raise Fault(DAMAGED_FILE, f"the markup is cut short: <{left_open[-1]}> is never closed")
        self._flush()

    def _nothing_found(self) -> Fault:
        found = ", ".join(f"<{name}>" for name, _ in self._seen.most_common(20)) or "none"
        return Fault(
            DAMAGED_FILE,
            f"markup with no element <{self.options.text_field}> (found: {found}); choose one with "
            "--text-field, or tag the markup itself with --format text",
        )

    def _flush(self) -> None:
        self.done += map(self._record, self._waiting)
        self._waiting = []

    def _record(self, found: _Text) -> Record:
        chain, position, text, size = found
        if size > MAX_RECORD_BYTES:
            return Record(position, too_large(), text[:EXCERPT_BYTES].encode())
        row = self._fields(chain)
        row[self.options.text_field] = text
        if tags.INVALID in "".join(row.values()):
            # A transcoded file spells its invalid bytes after a 0xFF of ours.
            content = text.replace(f"{tags.INVALID}\\xff\\x", "\\x").replace(tags.INVALID, "")
            return Record(position, bad_bytes("in the file's encoding"), content.encode())
        return Record(position, [row], text.encode())

    def _fields(self, chain: list[_Element]) -> Row:
        """Numbers such as a segment's begin again in each document, so an id has the outer ones before it."""
        options, path = self.options, chain[-1].path or ""
        row: Row = {}
        ids: list[str] = []
        marks = [path] if options.more_text_fields else []
        for outer in reversed(chain):
            earlier = outer.rows.get(path, 0)
            outer.rows[path] = earlier + 1
            if not (outer.attributes or outer.leaves):
                continue
            own = outer.attributes | outer.leaves
            if not ids and own.get(self.id_field):
                ids.append(own.pop(self.id_field))
                marks += [str(earlier)] if earlier else []
            elif ids and self.id_field == "id" and (outer_id := own.get("id") or own.get("docid")):
                ids.insert(0, outer_id)
            if earlier and sum(map(len, own.values())) > EXCERPT_BYTES:
                own = light(own)
            for name, value in own.items():
                row[f"{outer.name}.{name}" if name in row or name in self._ours else name] = value
        if ids:
            row[options.id_field] = "#".join(ids)
        if options.more_text_fields:
            row[SOURCE_FIELD] = path
        if marks:
            row[ID_SUFFIX] = "#" + "#".join(marks)
        return row


def _last_names(path: str) -> set[str]:
    """An element's name may hold a dot."""
    return {path.lower(), path.lower().rpartition(".")[2]}
