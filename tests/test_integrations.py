"""The recipes of docs/integrations.md, as they stand there."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import spantag
from spantag_pipelines.run import Job, run

PAGE = (Path(__file__).parents[1] / "docs/integrations.md").read_text(encoding="utf-8")
TEXT, WORDS = "我们喜欢音乐。", ["我们", "喜欢", "音乐", "。"]


def section(title):
    return PAGE.split(f"\n## {title}\n")[1].split("\n## ")[0]


def recipe(title):
    return re.search(r"```python\n(.*?)```", section(title), re.DOTALL)[1]


def run_script(code, folder, **environment):
    result = subprocess.run(
        [sys.executable, "-c", code], cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def test_beam(capsys):
    exec(recipe("Beam"), {})
    assert f"# {capsys.readouterr().out}" in recipe("Beam")


def test_data_frames():
    exec(recipe("pandas and Polars"), names := {})
    for column, expected in spantag.Tagger.load().tag([TEXT, None]).to_pydict().items():
        assert names["frame"][column].to_list() == names["table"][column].to_list() == expected


def test_datasets_finds_its_cache_in_another_process_until_the_dictionary_changes(tmp_path):
    pytest.importorskip("datasets")
    (tmp_path / "reviews.txt").write_text(f"{TEXT}\n", encoding="utf-8")
    code = recipe("Hugging Face `datasets`") + "print(dataset[0]['words'])\n"
    other = code.replace("Tagger.load()", "Tagger.load(dictionary=['喜欢音乐'])")
    settings = {"HF_HOME": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"}

    assert run_script(code, tmp_path, **settings) == [str(WORDS)]
    [cached] = tmp_path.glob("hub/**/cache-*.arrow")
    written = cached.stat().st_mtime_ns
    assert run_script(code + other, tmp_path, **settings) == [str(WORDS), str(["我们", "喜欢音乐", "。"])]
    assert cached.stat().st_mtime_ns == written
    assert len(list(tmp_path.glob("hub/**/cache-*.arrow"))) == 2


@pytest.mark.skipif(not shutil.which("java"), reason="needs Java")
def test_spark_tags_and_reads_a_runs_folder(tmp_path):
    pytest.importorskip("pyspark")
    (tmp_path / "in.jsonl").write_text(f'{{"text": "{TEXT}"}}\n' * 3000 + "{\n", encoding="utf-8")
    run(Job(inputs=(str(tmp_path / "in.jsonl"),), output=str(tmp_path / "out"), confidence=True, workers=1))
    code = recipe("PySpark") + (
        "print(frame.first().words, frame.first().upos)\n"
        "tagged = spark.read.parquet('out')\n"
        "print(tagged.collect()[-1].words, tagged.first().upos, tagged.first().ends, tagged.count())\n"
    )
    settings = ("ui.enabled=false", "driver.host=127.0.0.1", "driver.bindAddress=127.0.0.1")
    arguments = (
        f"--master local[1] {' '.join(f'--conf spark.{setting}' for setting in settings)} pyspark-shell"
    )
    printed = run_script(
        code,
        tmp_path,
        PYSPARK_SUBMIT_ARGS=arguments,
        SPARK_LOCAL_IP="127.0.0.1",
        PYSPARK_PYTHON=sys.executable,
    )
    [tags] = spantag.Tagger.load().tag([TEXT])["upos"].to_pylist()
    assert printed == [f"{WORDS} {tags}", f"{WORDS} {tags} [2, 4, 6, 7] 3000"]


def test_the_calls_that_replace_jiebas(tmp_path):
    (tmp_path / "words.txt").write_text("喜欢音乐 5 v\n", encoding="utf-8")
    names = {"spantag": spantag, "tagger": spantag.Tagger.load(), "text": TEXT, "word": "喜欢音乐"}
    cells = "".join(
        line.split(" | ")[1] for line in section("Coming from jieba").splitlines() if " | " in line
    )
    results = [eval(call, names | {"path": tmp_path / "words.txt"}) for call in re.findall("`(.*?)`", cells)]
    assert results[:2] == [WORDS, WORDS]
    taggers = [result for result in results if isinstance(result, spantag.Tagger)]
    assert [tagger.cut(TEXT) for tagger in taggers] == [["我们", "喜欢音乐", "。"]] * 3
