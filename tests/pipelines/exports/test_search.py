import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pyarrow.parquet as pq
import pytest

from spantag_core.errors import SpantagError
from spantag_core.search_options import SearchOptions
from spantag_pipelines.exports import bulk
from spantag_pipelines.exports.export import export
from spantag_pipelines.exports.options import ExportOptions
from tests.pipelines.exports.conftest import jsonl, run_inline

BULK = ExportOptions(format="elasticsearch")


def records(body):
    return [json.loads(line) for line in body.splitlines()]


def test_pyserini_has_an_id_and_contents(awkward, exported):
    found = records(exported(awkward, "pyserini"))
    assert [list(record) for record in found] == [["id", "contents"]] * 9
    assert [record["id"] for record in found] == pq.read_table(awkward)["id"].to_pylist()
    assert {"台湾", "iphone"} <= set(found[4]["contents"].split())
    assert "new__york" in found[6]["contents"].split()


def test_elasticsearch_bulk_pairs_an_action_with_each_document(awkward, exported):
    body = exported(awkward, "elasticsearch", index="新闻", offsets=True)
    lines, rows = records(body), pq.read_table(awkward).to_pylist()
    assert body.endswith("}\n")
    assert lines[::2] == [{"index": {"_index": "新闻", "_id": row["id"]}} for row in rows]
    first = lines[1]
    assert (first["text"], first["title"]) == (rows[0]["text"], "题\t0")
    assert (first["input__id"], first["input_contents"]) == (0, "x")
    assert "_id" not in first
    spans = zip(first["term_starts"], first["term_ends"], strict=True)
    assert first["contents"].split() == [first["text"][start:end] for start, end in spans]


def test_documents_that_overwrite_each_other_are_counted(tagged, tmp_path):
    folder = tagged({"1.jsonl": jsonl({1: "你好", 2: "再见"}), "2.jsonl": jsonl({1: "早安", 3: "晚安"})})
    summary = export(folder, tmp_path / "bulk", BULK)
    assert (summary.documents, summary.overwritten) == (4, 1)
    assert export(folder, tmp_path / "all", ExportOptions(format="pyserini")).overwritten == 0


def test_an_id_that_a_server_would_refuse_is_hashed_and_kept_as_a_field(tagged, exported):
    fits, long = "文" * 170 + "ab", "文" * 171
    lines = records(exported(tagged({"a.jsonl": jsonl({fits: "你好", long: "再见"})}), "elasticsearch"))
    assert [line["index"]["_id"] for line in lines[::2]] == [fits, hashlib.sha256(long.encode()).hexdigest()]
    assert [line.get("id") for line in lines[1::2]] == [None, long]


def test_since_gives_what_changed_and_deletes_what_went(tmp_path, exported):
    (source := tmp_path / "in").mkdir()
    out = tmp_path / "out"
    (source / "a.jsonl").write_text(jsonl({"kept": "你好"}))
    (source / "b.jsonl").write_text(jsonl({"edited": "早上", "cut": "晚上"}))
    (source / "c.jsonl").write_text(jsonl({"pruned": "再见"}))
    run_inline([source], out)
    first = export(out, tmp_path / "all", BULK).run
    (source / "b.jsonl").write_text(jsonl({"edited": "中午"}))
    (source / "c.jsonl").unlink()
    (source / "d.jsonl").write_text(jsonl({"new": "音乐"}))
    run_inline([source], out, prune=True)

    lines = records(exported(out, "elasticsearch", since=first))
    assert [line["index"]["_id"] for line in lines[:4:2]] == ["edited", "new"]
    assert sorted(line["delete"]["_id"] for line in lines[4:]) == ["cut", "pruned"]
    summary = export(out, tmp_path / "text", ExportOptions(format="text", since=first))
    assert (tmp_path / "text").read_text("utf-8") == "中午\n音乐\n"
    assert (summary.run, summary.documents, summary.removed) == (first + 1, 2, 2)
    assert exported(out, "elasticsearch", since=summary.run) == ""
    with pytest.raises(SpantagError, match="no run 9"):
        exported(out, "jsonl", since=9)


def test_mistakes_are_named(awkward, tagged, exported):
    with pytest.raises(SpantagError, match=r"unknown tag 'NONU'.* NOUN"):
        exported(awkward, "pyserini", search=SearchOptions(keep_tags=("NONU",)))
    with pytest.raises(SpantagError, match="spantag run --subwords"):
        exported(tagged({"a.txt": "你好\n"}), "pyserini", search=SearchOptions(subwords=True))


@pytest.fixture
def server(monkeypatch):
    """Gives the answers in `answers` to bulk requests, then success. A real one is in test_engines.py."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            self.end_headers()

        def do_POST(self):
            server.bodies.append(self.rfile.read(int(self.headers["Content-Length"])).decode())
            status, answer = (
                server.answers.pop(0) if server.answers else (200, {"errors": False, "items": []})
            )
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    monkeypatch.setattr(bulk, "_PAUSES", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.bodies, server.answers = [], []
        server.url = f"http://user:secret@127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def refusal(status):
    error = {"type": "some_exception", "reason": "no room"}
    return 200, {"errors": True, "items": [{"index": {"_id": "a", "status": status, "error": error}}]}


@pytest.mark.parametrize("limit", [1, 600])
def test_requests_hold_whole_documents_within_the_limit(awkward, exported, server, monkeypatch, limit):
    monkeypatch.setattr(bulk, "REQUEST_BYTES", limit)
    monkeypatch.setattr("spantag_pipelines.exports.rows._BATCH_WORDS", 30)
    export(awkward, server.url, BULK)
    assert "".join(server.bodies) == exported(awkward, "elasticsearch")
    assert all(body.startswith('{"index"') for body in server.bodies)
    assert all(len(body.encode()) <= limit or body.count("\n") == 2 for body in server.bodies)
    assert (len(server.bodies) == 9) == (limit == 1)


def test_a_busy_server_is_asked_again(awkward, server):
    server.answers += [(429, {}), refusal(429)]
    export(awkward, server.url, BULK)
    assert server.bodies == [server.bodies[0]] * 3


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ([refusal(400)], "refused 1 of the documents.*id 'a': some_exception: no room"),
        ([refusal(429)] * 3, "refused 1 of the documents"),
        ([(401, {"error": "who?"})], "answered 401: who"),
        ([(200, "a web page")], "does not answer as"),
    ],
)
def test_a_refusal_fails_the_export(awkward, server, answers, message):
    server.answers += answers
    with pytest.raises(SpantagError, match=message) as error:
        export(awkward, server.url, BULK)
    assert "secret" not in str(error.value)
