"""TMX translation memories: a row for each unit, with its other languages as columns."""

import re
from collections.abc import Iterator
from functools import lru_cache

from lxml import etree

from spantag_pipelines.reading import fields
from spantag_pipelines.reading.options import MAX_RECORD_BYTES, ReadOptions
from spantag_pipelines.reading.records import DAMAGED_FILE, EXCERPT_BYTES, Fault, Record, bad_bytes, too_large
from spantag_pipelines.reading.tags import BARE_AMPERSAND
from spantag_pipelines.reading.tmx_shapes import Shapes

_UNIT = re.compile(rb"<tu[\s>]")
_CONTROLS = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")
_STRAY_LESS_THAN = re.compile(rb"<(?!/?(?:tuv?|seg|prop|note|[be]pt|ph|it|ut|hi|sub)[\s/>]|!)")
_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_CHINESE = ("zh", "zho", "chi", "cmn", "yue")
# These hold the formatting codes of the original document.
_CODES = ("bpt", "ept", "ph", "it", "ut")


def records(chunks: Iterator[bytes], entry: int, start: int, options: ReadOptions) -> Iterator[Record]:
    """The units from `start`, of a stream entered at `entry`. Each is parsed alone, and so fails alone."""
    parser = etree.XMLParser(resolve_entities=False, no_network=True, huge_tree=True, remove_comments=True)

    def rows(unit: etree._Element) -> list[fields.Row]:
        return fields.rows(_record(unit, options), options)

    shapes = Shapes(rows, parser)
    for position, unit in _units(chunks, entry):
        if position < start:
            continue
        if len(unit) > MAX_RECORD_BYTES:
            yield Record(position, too_large(), unit[:EXCERPT_BYTES])
            continue
        unit = unit[: end + 5] if (end := unit.find(b"</tu>")) >= 0 else unit
        try:
            row = None if options.more_text_fields else shapes.match(unit)
            yield Record(position, [row] if row else rows(_parse(unit, parser)), unit)
        except Fault as fault:
            yield Record(position, fault.detached(), unit)


def _units(chunks: Iterator[bytes], position: int) -> Iterator[tuple[int, bytes]]:
    """From each `<tu>` to the next. Little more than the limit is kept of one."""
    unit: list[bytes] = []
    start, size, carried, tail = None, 0, b"", b""
    is_entered_at_start = position == 0
    for chunk in chunks:
        data, at = carried + chunk, 0
        tail = (tail + chunk[-EXCERPT_BYTES:])[-EXCERPT_BYTES:]
        for match in _UNIT.finditer(data):
            if start is not None:
                yield start, b"".join([*unit, data[at : match.start()]]) if unit else data[at : match.start()]
            at = match.start()
            start, unit, size = position + at, [], 0
        cut = max(at + 1, len(data) - 3) if start == position + at else max(0, len(data) - 3)
        if start is not None and size <= MAX_RECORD_BYTES:
            unit.append(data[at:cut])
            size += cut - at
        carried, position = data[cut:], position + cut
    if start is not None:
        yield start, b"".join([*unit, carried])
    if (start is not None or (is_entered_at_start and tail.strip())) and b"</tmx>" not in tail:
        raise Fault(DAMAGED_FILE, "the TMX is cut short: it does not end in </tmx>")


def _parse(unit: bytes, parser: etree.XMLParser) -> etree._Element:
    try:
        return etree.fromstring(unit, parser)
    except etree.XMLSyntaxError:
        pass
    try:
        unit.decode()
        # Many tools leave these unescaped, and lxml's own recovery would drop the text around them.
        unit = re.sub(rb"&(?!(?:amp|lt|gt|quot|apos);|#)", b"&amp;", BARE_AMPERSAND.sub(b"&amp;", unit))
        return etree.fromstring(_CONTROLS.sub(b" ", _STRAY_LESS_THAN.sub(b"&lt;", unit)), parser)
    except UnicodeDecodeError:
        raise bad_bytes("in the file's encoding") from None
    except etree.XMLSyntaxError as error:
        raise Fault("invalid_markup", f"not a well-formed unit ({error.msg})") from None


def _record(unit: etree._Element, options: ReadOptions) -> fields.Row:
    texts: dict[str, str] = {}
    record = dict(unit.items())
    if "tuid" in record and options.id_field == "id":
        record["id"] = record.pop("tuid")
    for child in unit:
        if child.tag == "tuv":
            language = (child.get(_XML_LANG) or child.get("lang") or "").lower().replace("_", "-")
            for segment in child:
                if segment.tag != "seg":
                    continue
                if len(segment):
                    etree.strip_elements(segment, *_CODES, with_tail=False)
                text = "".join(segment.itertext()) if len(segment) else segment.text or ""
                while language in texts:  # a second translation into one language
                    language += f"_{len(texts) + 1}"
                texts[language] = text
        elif child.tag in ("prop", "note"):
            record[child.get("type") or child.tag] = child.text
    return record | dict(zip(_columns(tuple(texts), options), texts.values(), strict=True))


@lru_cache(maxsize=256)
def _columns(languages: tuple[str, ...], options: ReadOptions) -> list[str]:
    """`zh` stands for `zh-cn` too, and the default for any Chinese."""
    columns = {language: "input_id" if language == "id" else language for language in languages}
    for path in options.text_fields:
        wanted = _CHINESE if path in ("text", "seg") else (path.lower().replace("_", "-"),)
        fitting = [name for name in languages if name in wanted or name.partition("-")[0] in wanted]
        if fitting:
            columns[min(fitting)] = path
    return list(columns.values())
