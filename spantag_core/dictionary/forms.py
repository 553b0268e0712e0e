"""The ways people write a dictionary's lines, each brought to the form with tabs.

A line with a tab means what it says. Any other is read by its own shape, and only where that leaves
doubt by what most lines of the file look like. The patterns are RE2's.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from spantag_core.tag_set import JIEBA_TAGS, UNIVERSAL_TAGS

Flags = NDArray[np.bool_]
Complain = Callable[[Flags, str], None]  # of the first line that is True, if any

_UNIVERSAL = "|".join(sorted(UNIVERSAL_TAGS - {"X"}))  # "iPhone X" is a name
# The treebanks' tags that no name ends in, unlike CD or AD; entity types; and tags in Chinese.
_OTHER = "NN|NNP|NNB|NR|VV|VA|JJ|RB|PRP|PER|LOC|ORG|TIME"
CHINESE_TAG = r"(?:[专專]有名|形容|[名动動副介连連助数數量代叹])[词詞]|[人地]名|[机機][构構]名"
KNOWN_TAG = f"(?:{_UNIVERSAL}|{'|'.join(JIEBA_TAGS)}|{_OTHER}|{CHINESE_TAG}|(?i:noun|propn|verb|adj|adv))"
# What people call their own tags. No name ends in one, unless it is capitalised.
_LABELS = (
    "BRAND|PRODUCT|TERM|ENTITY|KEYWORD|CUSTOM|COMPANY|PERSON|PLACE|LOCATION|ORGANI[SZ]ATION|GPE|MISC|EVENT"
    "|DRUG|DISEASE|SYMPTOM|IDIOM|SLANG"
)
_LABEL = f"(?:{_LABELS}|{_LABELS.lower()})"
_PLAIN_TAG = rf"(?:n[rstwz]?|vn?|a|{_UNIVERSAL}|{_OTHER})"  # no unit or model number looks like these

_SEPARATORS = ",;，；|/:：="
_GAP = "[ \u3000\xa0]+"
_LAST_WORD = rf"{_GAP}[\p{{Han}}A-Za-z]+$"
_WHOLE = "[0-9０-９]+"
_COUNT = rf"{_WHOLE}(?:[.,]\d+)*"
_ANY_TAG = f"(?:[a-z]+|[A-Z]+|{KNOWN_TAG})"
_CELL = rf"(?:{_WHOLE}(?:\.\d+)?|{KNOWN_TAG}|{_LABEL}|(?i:{_UNIVERSAL}|force))"
_WORD_HEADING, _OTHER_HEADING = (
    "words?|terms?|entry|[词詞][语語条條]?",
    r"tags?|[ux]?pos|freq\w*|count|[词詞][性频頻]",
)
HEADER = rf'(?i)^"?(?:{_WORD_HEADING})"? *[\t,;，| ] *"?(?:{_OTHER_HEADING})"?(?:$|[\t,;，| ])'
_KEEP_WHOLE = "or end the line with a tab to keep it whole"


def matching(strings: pa.Array, pattern: str) -> Flags:
    return pc.match_substring_regex(strings, pattern).to_numpy(zero_copy_only=False)


def with_tabs(
    lines: pa.StringArray, header: str, refuse: Complain, warn: Complain
) -> tuple[pa.StringArray, NDArray[np.intp]]:
    """The lines with tabs between their cells, and where each came from: one in doubt gives two."""
    n_entries = int(np.count_nonzero(pc.binary_length(lines)))
    marked = matching(lines, f"[{_SEPARATORS}]")
    lines = pc.replace_with_mask(lines, marked, _from_separators(lines.filter(marked), header, n_entries))
    # Nearly every line of a long file has tabs, is a bare word, or is jieba's with all three fields.
    usual = matching(lines, rf"^[^ \t]+ \d+ {KNOWN_TAG}$")
    others = np.flatnonzero(~usual)
    others = others[matching(lines.take(others), "^[^\t]*[ \u3000\xa0,;|，、.][^\t]*$")]
    # HanLP's dictionaries have the tag first.
    rest = pc.replace_substring_regex(lines.take(others), rf"(\p{{Han}}) ({_PLAIN_TAG}) (\d+)$", r"\1 \3 \2")

    def among_all(flags: Flags) -> Flags:
        return np.isin(np.arange(len(lines)), others[flags])

    _refuse_lists(rest, n_entries, lambda bad, cause: refuse(among_all(bad), cause))
    split, whole = _readings(rest, int(usual.sum()), n_entries)
    refuse(among_all(~split & matching(rest, rf"\p{{Han}}.*{_GAP}force$")), "put a tab after the word")
    labelled, labels_recur = _end_in_labels(rest, n_entries)
    in_doubt, advice = labelled & ~split, f"put a tab before a tag of your own, {_KEEP_WHOLE}"
    if labels_recur:
        refuse(among_all(in_doubt), advice)
    warn(among_all(in_doubt), f"the end may be a tag, so the word is listed with it and without; {advice}")
    rest = pc.if_else(in_doubt, pc.replace_substring_regex(rest, _LAST_WORD, ""), rest)
    split |= in_doubt
    unchanged = ~usual
    unchanged[others[~whole]] = False
    pattern = rf"^(.+?)(?:{_GAP}({_COUNT}))?(?:{_GAP}({_ANY_TAG}))??(?:{_GAP}(force))?$"
    forms = [
        lines.filter(unchanged),
        pc.replace_substring(lines.filter(usual), " ", "\t"),
        pc.replace_substring_regex(rest.filter(split), pattern, "\\1\t\\2\t\\3\t\\4"),
    ]
    origins = np.concatenate([np.flatnonzero(unchanged), np.flatnonzero(usual), others[split]])
    order = np.argsort(origins, kind="stable")
    return pa.concat_arrays(forms).take(order), origins[order]


def _from_separators(lines: pa.StringArray, header: str, n_entries: int) -> pa.StringArray:
    for separator in _SEPARATORS:
        mark = f"[{separator}]"
        holds = matching(lines, rf"^[^\t]*{mark}[^\t]*$")
        if not holds.any():
            continue
        cells = rf'(?: *{mark} *(?:{_CELL}|"{_CELL}"|"")?)+$'
        is_row = holds & matching(lines, rf'^(?:"(?:[^"]|"")*"|[^{separator}]*){cells}')
        is_row &= ~matching(lines, rf"^\d+(?:{mark}\d+)+$|^\S+ \d+(?:,\d{{3}})+$")  # 1,000 and 7/11 are words
        if separator not in ",;":
            is_row &= ~matching(lines, f"{mark}$")
        is_table = separator in header or 2 * is_row.sum() > (holds.sum() if separator in ",;" else n_entries)
        if is_table and (separator in ",;" or separator in header):
            is_row = holds  # a spreadsheet would have quoted a word with its separator
        elif not is_table and separator in "/:：=":  # 公里/h is a word, unless most lines have a tag there
            is_row &= matching(lines, rf"\p{{Han}}{{2}}{mark}{_PLAIN_TAG}$")
        cell = rf'("(?:[^"]|"")*"|[^{separator}]*)(?:{mark}|$)'
        lines = pc.replace_with_mask(
            lines, is_row, pc.replace_substring_regex(lines.filter(is_row), cell, "\\1\t")
        )
    return lines


def _refuse_lists(lines: pa.StringArray, n_entries: int, refuse: Complain) -> None:
    """Taken whole, these lines would never match any text."""
    bare = ~matching(lines, r'^"(?:[^"]|"")*"$')
    refuse(
        bare & matching(lines, r'\p{Han}"? ?[,;|]|.[,;|] ?"?\p{Han}'),
        f"write one word a line with a tab before its tag, {_KEEP_WHOLE}",
    )
    refuse(
        matching(lines, r"^(?:[-*+•] |\d+[.)、] ?\p{Han}|\d+[.)] )"),
        f"take away the bullet or number before the word, {_KEEP_WHOLE}",
    )
    several = bare & matching(lines, rf"\p{{Han}}(?:(?:{_GAP}|[，、])\p{{Han}}+){{2}}")
    refuse(several & (2 * several.sum() > n_entries), f"write one word a line, {_KEEP_WHOLE}")


def _end_in_labels(lines: pa.StringArray, n_entries: int) -> tuple[Flags, bool]:
    """The lines like `数据仓库 术语` or `小米 MIX`, if most are; and whether they share a few endings."""
    pattern = rf"^\S*\p{{Han}}(?:{_GAP}{_COUNT})?(?:{_GAP}|，)(?P<tag>\p{{Han}}+|[a-z]+|[A-Z]{{3,}})$"
    labelled = matching(lines, pattern)
    tags = pc.struct_field(pc.extract_regex(lines.filter(labelled).unique(), pattern), "tag")
    recur = len(tags) >= 2 * len(tags.unique())
    if not recur:  # 一不做，二不休
        labelled &= matching(lines, _LAST_WORD)
    return labelled & (2 * labelled.sum() > n_entries), recur


def _readings(lines: pa.StringArray, n_usual: int, n_entries: int) -> tuple[Flags, Flags]:
    """Which lines are jieba's `word [frequency] [tag]`, and which a word with spaces.

    `云计算 5` and `小米 14` look alike. Unless most of the file is jieba's, such a line is both.
    """
    count, tag, known = (f"{_GAP}{field}" for field in (_COUNT, _ANY_TAG, KNOWN_TAG))
    sure = matching(
        lines, rf"(?:(?:\p{{Han}}|{count}){known}|{_GAP}(?:{_UNIVERSAL})|\p{{Han}}{_GAP}0)(?:{_GAP}force)?$"
    )
    sure |= matching(lines, rf"\p{{Han}}(?:{count})?{_GAP}(?:force|{_LABEL}(?:{_GAP}force)?)$")
    han_count = matching(lines, rf"\p{{Han}}{_GAP}{_WHOLE}$")
    own_tag = matching(lines, rf"\p{{Han}}(?:{count})?{_GAP}[a-z]+$")
    n_jieba = n_usual + (sure | han_count | own_tag & matching(lines, count)).sum()
    if 2 * n_jieba > n_entries:
        return sure | matching(lines, rf"(?:{count}(?:{tag})?|\p{{Han}}{tag}|{known})$"), ~sure & ~han_count
    one_word = matching(lines, rf"^\S+{count}$")
    return sure | han_count | one_word | own_tag & bool(n_usual or sure.any()), ~sure
