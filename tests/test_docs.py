"""The manual's links lead somewhere, and its first commands do what it shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
FENCE = re.compile(r"(?ms)^```(\w*)\n(.*?)^```")


def prose(page):
    return FENCE.sub("", page.read_text("utf-8"))


def blocks(page, language):
    return [code for name, code in FENCE.findall((ROOT / page).read_text("utf-8")) if name == language]


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.fixture
def shell(tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    }

    def run(script):
        result = subprocess.run(
            ["sh", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, encoding="utf-8"
        )
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run


def test_links_lead_to_files_and_headings():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in prose(PAGES[0])] == []


def test_commands_print_what_is_shown(shell):
    shell("spantag run examples/news.jsonl --output out")
    shown = "".join(block for page in PAGES for block in blocks(page, "console"))
    commands = re.findall(r"(?m)^\$ (.*)", shown)
    assert shell("\n".join(commands)) == re.sub(r"(?m)^\$ .*\n", "", shown) != ""


def test_the_guide_ends_in_a_search_result_and_the_original_text(shell):
    _, tag, retag, search, translate = blocks("docs/guide.md", "sh")
    shell(tag + retag)
    assert "museum" in shell(search.replace("pip install bm25s && ", "")).splitlines()[-1]
    pairs = (ROOT / "examples/translation/pairs.tsv").read_text("utf-8").splitlines()
    assert shell(translate).endswith("".join(line.partition("\t")[2] + "\n" for line in pairs))
