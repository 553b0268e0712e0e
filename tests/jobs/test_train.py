import functools
import http.server
import json
import random
import subprocess
import sys
import threading
import time

import fsspec
import pyarrow.parquet as pq
import pytest
import torch
from click.testing import CliRunner

from spantag_core import Tagger
from spantag_core.training import treebank
from spantag_core.training.output import reserved
from spantag_jobs import evaluate, run, train

TEXT = "王小明喜欢巧克力。"
WORDS = ["王小明", "喜欢", "巧克力", "。"]
UPOS = ["PROPN", "VERB", "NOUN", "PUNCT"]
XPOS = ["NNP", "VV", "NN", "."]
SMALL = {
    "fast": [
        "--init=none",
        "--epochs=8",
        "--set=width=32",
        "--set=batch_units=60",
        "--set=learning_rate=0.01",
    ],
    "bert": ["--epochs=8", "--set=head_width=16", "--set=batch_sentences=8", "--set=learning_rate=3e-3"],
    "spansegtag": [
        "--epochs=12",
        "--set=head_width=16",
        "--set=batch_sentences=8",
        "--set=learning_rate=0.01",
    ],
    "spansegtag-bilstm": [
        "--epochs=8",
        "--set=head_width=16",
        "--set=batch_units=60",
        "--set=learning_rate=0.01",
    ],
}


def sentences(count):
    choices = ["王小明 李华", "喜欢 买 看见", "巧克力 书 音乐", "。"]
    rng = random.Random(0)
    return [[rng.choice(choice.split()) for choice in choices] for _ in range(count)]


def conllu(count):
    return "".join(
        "".join(
            f"{number}\t{word}\t_\t{upos}\t{xpos}\t_\t_\t_\t_\tSpaceAfter=No\n"
            for number, (word, upos, xpos) in enumerate(zip(words, UPOS, XPOS, strict=True), 1)
        )
        + "\n"
        for words in sentences(count)
    )


@pytest.fixture(scope="module")
def gold(tmp_path_factory):
    path = tmp_path_factory.mktemp("gold") / "gold.conllu"
    path.write_text(conllu(48), "utf-8")
    return path


def invoke(*arguments, command=train):
    return CliRunner().invoke(command.main, [str(argument) for argument in arguments])


def trained(recipe, output, *arguments):
    result = invoke(recipe, "--output", output, "--device=cpu", *SMALL.get(recipe, []), *arguments)
    assert result.exit_code == 0, (result.output, result.exception)
    return result.output


def refused(*arguments):
    result = invoke(*arguments)
    assert isinstance(result.exception, SystemExit), result.exception
    assert "epoch " not in result.output
    return result.output


def tagged(model, **options):
    return Tagger.load(str(model), "cpu", **options).tag([TEXT]).to_pylist()[0]


@pytest.fixture(scope="module")
def models(gold, tiny_bert, tmp_path_factory):
    @functools.cache
    def model(recipe):
        folder = tmp_path_factory.mktemp(recipe)
        encoder = ["--encoder", tiny_bert] if recipe in ("bert", "spansegtag") else []
        trained(recipe, folder, "--train", gold, "--dev", gold, *encoder)
        return folder

    return model


@pytest.mark.parametrize("recipe", SMALL)
def test_each_recipe_learns_and_its_card_has_the_scores_of_evaluate(models, gold, tmp_path, recipe):
    model = models(recipe)
    row = tagged(model)
    assert (row["words"], row["upos"]) == (WORDS, UPOS)
    assert row["xpos"] == (None if "spansegtag" in recipe else XPOS)
    assert invoke(gold, "--model", model, "--output", tmp_path, command=evaluate).exit_code == 0
    scores = json.loads((tmp_path / "metrics.json").read_text())["results"][0]
    card = (model / "README.md").read_text("utf-8")
    assert f"| {scores['word_f1']:.2f} | {scores['upos_f1']:.2f} |" in card
    assert f"spantag train {recipe} " in card
    assert not (model / "_training").exists()


def test_a_transformer_runs_in_the_pipeline_and_teaches_a_fast_model(models, gold, tmp_path):
    (tmp_path / "raw.txt").write_text("".join("".join(words) + "\n" for words in sentences(60)), "utf-8")
    teaching = ["--teacher", models("bert"), "--unlabelled", tmp_path / "raw.txt", "--dev", gold]
    trained("fast", tmp_path / "student", *teaching)
    row = tagged(tmp_path / "student")
    assert (row["words"], row["upos"], row["xpos"]) == (WORDS, UPOS, XPOS)
    assert pq.read_table(next((tmp_path / "student").glob("_labelled-*"))).num_rows == 60
    assert "| model-labelled |  | 60 | 240 |" in (tmp_path / "student" / "README.md").read_text("utf-8")


def test_the_output_of_run_is_learnt_beside_gold(models, gold, tmp_path):
    (tmp_path / "raw.txt").write_text(f"{TEXT}\n\n" * 20, "utf-8")
    arguments = [tmp_path / "raw.txt", "--output", tmp_path / "out", "--model", models("spansegtag-bilstm")]
    assert invoke(*arguments, "--workers=1", command=run).exit_code == 0
    assert pq.read_table(tmp_path / "out")["words"][0].as_py() == WORDS
    output = trained(
        "fast", tmp_path / "model", "--train", gold, "--dev", gold, "--labelled", tmp_path / "out"
    )
    assert "68 sentences" in output
    assert tagged(tmp_path / "model")["xpos"] == XPOS


@pytest.mark.parametrize("recipe", ["fast", "spansegtag-bilstm"])
def test_a_corpus_without_tags_or_dev_gives_a_segmenter(tmp_path, recipe):
    for name in ("a.txt", "b.txt"):
        (tmp_path / name).write_text("".join(" ".join(words) + "\n" for words in sentences(40)), "utf-8")
    trained(recipe, tmp_path / "model", "--train", tmp_path / "a.txt", tmp_path / "b.txt")
    row = tagged(tmp_path / "model")
    assert (row["words"], row["upos"], row["xpos"]) == (WORDS, None, None)
    assert "b.txt (held out) | dev |  | 2 | 8 |" in (tmp_path / "model" / "README.md").read_text("utf-8")


def test_fast_starts_from_the_built_in_model_and_takes_a_new_standard(tmp_path):
    (tmp_path / "own.txt").write_text("王/nf 小明/ng 喜欢/v 巧克力/n 。/w\n" * 10, "utf-8")
    result = invoke("fast", "--train", tmp_path / "own.txt", "--output", "memory://own", "--device=cpu")
    assert result.exit_code == 0, result.output
    tagger = Tagger.load("memory://own")
    own, other = tagger.tag([TEXT, "我们研究经济问题"]).to_pylist()
    assert (own["words"][:2], own["xpos"][:2]) == (["王", "小明"], ["nf", "ng"])
    assert own["upos"] == ["PROPN", "PROPN", "VERB", "NOUN", "PUNCT"]
    assert other["words"] == ["我们", "研究", "经济", "问题"]


def test_init_goes_on_from_a_transformer(models, gold, tmp_path):
    options = ["--init", models("bert"), "--epochs=1", "--set=learning_rate=1e-9"]
    trained("bert", tmp_path, "--train", gold, *options)
    assert tagged(tmp_path)["upos"] == UPOS


def test_a_killed_run_resumes_and_ends_with_the_same_weights(gold, tmp_path):
    def arguments(output):
        options = [*SMALL["fast"], "--epochs=15", "--set=checkpoint_share=1", "--device=cpu", "--overwrite"]
        return ["fast", "--train", str(gold), "--output", str(tmp_path / output), *options]

    with subprocess.Popen([sys.executable, "-m", "spantag_jobs.train", *arguments("killed")]) as process:
        while process.poll() is None and not (tmp_path / "killed/_training/checkpoint.safetensors").exists():
            time.sleep(0.01)
        process.kill()
    assert "unfinished run" in refused(*arguments("killed")[:-1], "--seed=1")
    assert "going on from the checkpoint" in invoke(*arguments("killed")).output
    assert invoke(*arguments("whole"), "--set=checkpoint_share=0").exit_code == 0
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("killed", "whole")}) == 1


def test_a_model_is_replaced_only_when_asked_and_only_by_a_finished_one(gold, tmp_path):
    trained("fast", tmp_path, "--train", gold)
    weights = (tmp_path / "model.safetensors").read_bytes()
    refused("fast", "--train", gold, "--output", tmp_path, "--overwrite", "--init", tmp_path / "missing")
    assert "pass --overwrite" in refused("fast", "--train", gold, "--output", tmp_path)
    assert (tmp_path / "model.safetensors").read_bytes() == weights
    trained("fast", tmp_path, "--train", gold, "--overwrite", "--seed=1")
    assert (tmp_path / "model.safetensors").read_bytes() != weights


def test_brackets_in_the_output_url_are_no_glob(gold, tmp_path):
    store, url = fsspec.filesystem("memory"), f"memory://{tmp_path.name}"
    store.pipe_file(f"{url}/run1/_training/checkpoint.safetensors", b"another run's")
    trained("fast", f"{url}/run[1]", "--train", gold, "--epochs=1", "--set=checkpoint_share=1")
    assert store.exists(f"{url}/run1/_training/checkpoint.safetensors")
    assert not store.exists(f"{url}/run[1]/_training")
    assert Tagger.load(f"{url}/run[1]").cut(TEXT)


def test_a_second_command_is_kept_out_of_the_folder(gold, tmp_path):
    with reserved(str(tmp_path)):
        assert "another spantag command" in refused(
            "fast", "--train", gold, "--output", tmp_path, "--overwrite"
        )
    assert not list(tmp_path.iterdir())


def test_a_recipe_file(gold, tmp_path):
    loop = "[training]\nepochs = 1\nbatch_units = 99\nlearning_rate = 0.01\n"
    (tmp_path / "own.toml").write_text(f'architecture = "fast"\ntags = "xpos"\n{loop}')
    trained(tmp_path / "own.toml", tmp_path / "model", "--train", gold)
    assert Tagger.load(tmp_path / "model").config.labels == tuple((None, tag) for tag in sorted(XPOS))


def test_a_malformed_corpus_is_refused_with_its_line(gold, tmp_path):
    (tmp_path / "bad.conllu").write_text(conllu(1) + "1\t好\t_\n", "utf-8")
    output = refused(
        "bert", "--train", gold, "--dev", tmp_path / "bad.conllu", "--output", tmp_path / "model"
    )
    assert "bad.conllu, line 6" in output
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["quick"], "unknown recipe 'quick'"),
        (["fast", "--set=epochs=many"], "training.epochs is 'many'; expected a whole number"),
        (["fast", "--set=learning_rate=-1"], "training.learning_rate is -1"),
        (["fast", "--set=training.rate=1"], "unknown setting training.rate"),
        (["fast", "--set=loop.epochs=1"], "unknown key loop"),
        (["fast", "--set=epochs"], "expected key=value"),
        (["fast", "--set=width=32"], "pass --init none"),
        (["fast", "--init=none", "--set=widht=32"], "unknown setting model.widht"),
        (["bert", "--set=span_loss=hinge"], "expected one of binary, global"),
        (["bert", "--init=default"], "default is a fast model"),
        (["bert", "--encoder=/no/such/folder"], "cannot load the encoder /no/such/folder"),
        (["fast", "--teacher=default"], "--teacher needs --unlabelled"),
        (["fast", "--unlabelled=raw.txt"], "--unlabelled needs --teacher"),
        (["fast", f"--device=cuda:{torch.cuda.device_count()}"], "is not available"),
    ],
)
def test_mistakes_are_refused_before_training(gold, tmp_path, arguments, message):
    assert message in refused(*arguments, "--train", gold, "--output", tmp_path)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    folder = tmp_path / "mirror"
    folder.mkdir()
    (folder / "zh_gsd-ud-train.conllu").write_text(conllu(48), "utf-8")
    (folder / "zh_gsd-ud-dev.conllu").write_text(conllu(8), "utf-8")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv(treebank.MIRROR_VARIABLE, f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setattr(treebank, "SIZES", {"train": (48, 192), "dev": (8, 32)})
        yield folder
        server.shutdown()


def test_without_corpora_the_treebank_is_downloaded_once_and_credited(mirror, tmp_path):
    assert "downloading" in trained("fast", tmp_path / "first")
    assert tagged(tmp_path / "first")["upos"] == UPOS
    assert "CC BY-SA 4.0" in (tmp_path / "first" / "README.md").read_text("utf-8")
    assert "downloading" not in trained("fast", tmp_path / "second", "--epochs=1")


def test_a_missing_or_cut_download_is_refused_and_not_kept(mirror, tmp_path):
    (mirror / "zh_gsd-ud-train.conllu").write_text(conllu(47), "utf-8")
    assert "47 sentences and 188 words, not 48 and 192" in refused("fast", "--output", tmp_path / "model")
    (mirror / "zh_gsd-ud-train.conllu").unlink()
    assert "404" in refused("fast", "--output", tmp_path / "model")
    assert not list((tmp_path / "cache").rglob("*.conllu"))
