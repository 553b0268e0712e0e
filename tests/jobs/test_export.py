from click.testing import CliRunner

from spantag_jobs import export
from tests.pipelines.exports.conftest import jsonl, run_inline


def test_documents_that_an_index_would_lose_are_reported_even_when_quiet(tmp_path):
    for name in ("a.jsonl", "b.jsonl"):
        (tmp_path / name).write_text(jsonl({1: "你好"}))
    run_inline(tmp_path.glob("*.jsonl"), tmp_path / "out")
    result = CliRunner().invoke(export.main, [str(tmp_path / "out"), "--format=elasticsearch", "--quiet"])
    assert result.exit_code == 0
    assert result.stderr.startswith("The index loses 1 document to later ones with the same id")
