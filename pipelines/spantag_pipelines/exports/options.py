"""What users can ask of an export. Light enough for `--help` to import."""

from dataclasses import MISSING, dataclass, field, fields

from spantag_core.errors import SpantagError

FORMATS = ("text", "moses", "conllu", "jsonl", "pyserini", "elasticsearch")
LINE_FORMATS = ("text", "moses")
SEARCH_FORMATS = ("pyserini", "elasticsearch")

_FORMATS_OF_OPTION = {
    "tags": LINE_FORMATS,
    "sentences": LINE_FORMATS,
    "header": LINE_FORMATS,
    "fields": (*LINE_FORMATS, "jsonl", *SEARCH_FORMATS),
    "offsets": ("conllu", *SEARCH_FORMATS),
    "index": ("elasticsearch",),
    "search": SEARCH_FORMATS,
}


@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    """Which terms a text gives, beside its words. Documents and queries need the same options."""

    fold: bool = True
    characters: bool = True
    pairs: bool = True
    subwords: bool = False
    keep_tags: tuple[str, ...] = ()
    drop_tags: tuple[str, ...] = ()

    def changed_flags(self) -> list[str]:
        """The command-line options that differ from their defaults."""
        changed = [option for option in fields(self) if getattr(self, option.name) != option.default]
        return [_flag(option.name, getattr(self, option.name)) for option in changed]


@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    format: str
    tags: str | None = None
    """`upos` or `xpos`, written after each word."""
    sentences: bool = False
    fields: tuple[str, ...] | None = None
    """The columns to write; None leaves the choice to the format."""
    header: bool = False
    offsets: bool = False
    index: str = "docs"
    search: SearchOptions = field(default_factory=SearchOptions)

    def __post_init__(self) -> None:
        if self.format not in FORMATS:
            raise SpantagError(f"unknown format {self.format!r}; choose from {', '.join(FORMATS)}")
        if self.tags not in (None, "upos", "xpos"):
            raise SpantagError(f"--tags takes upos or xpos, not {self.tags!r}")
        if self.fields == () and self.format not in SEARCH_FORMATS:
            raise SpantagError("--fields names no field")
        for option in fields(self):
            value, formats = getattr(self, option.name), _FORMATS_OF_OPTION.get(option.name, FORMATS)
            default = SearchOptions() if option.default is MISSING else option.default
            if value != default and self.format not in formats:
                flag = value.changed_flags()[0] if option.name == "search" else _flag(option.name, value)
                raise SpantagError(f"{flag} does not apply to {self.format}, only to {', '.join(formats)}")


def _flag(name: str, value: object) -> str:
    return f"--{'no-' if value is False else ''}{name.replace('_', '-')}"
