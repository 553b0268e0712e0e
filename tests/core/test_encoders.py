import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st

from spantag_core.errors import SpantagError
from spantag_core.models.encoders.batching import length_batches, packed_batches, split_windows
from spantag_core.models.encoders.bilstm import BiLstmEncoder
from spantag_core.models.encoders.packed_bert import PackedBert
from spantag_core.models.encoders.transformer import TransformerEncoder
from spantag_core.models.encoders.word_pieces import ENCODER_FILE
from spantag_core.models.precision import use_onednn
from spantag_core.text.units import split_units

TEXTS = ["我们喜欢音乐，你买书。", "好", "王小明看见李华。", "他喜欢巧克力。"]
LENGTHS = st.lists(st.integers(1, 200), min_size=1, max_size=40)


def units_of(*texts):
    return split_units(pa.array(texts, pa.string())).units


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def bert(tiny_bert):
    return TransformerEncoder.from_pretrained(str(tiny_bert), 0).eval()


@given(LENGTHS)
def test_windows_give_every_unit_context_from_its_own_sentence(lengths):
    offsets = np.cumsum([0, *lengths])
    windows = split_windows(offsets, 32)
    units, sentences = np.arange(offsets[-1]), np.repeat(np.arange(len(lengths)), lengths)
    starts, sizes = windows.starts[windows.owners], windows.lengths[windows.owners]
    assert (windows.sentences[windows.owners] == sentences).all()
    assert (sizes == np.minimum(lengths, 32)[sentences]).all()
    assert (offsets[sentences] <= starts).all() and (starts + sizes <= offsets[sentences + 1]).all()
    assert (starts <= np.maximum(units - 4, offsets[sentences])).all()
    assert (starts + sizes >= np.minimum(units + 5, offsets[sentences + 1])).all()


@given(LENGTHS)
def test_batches_keep_to_their_budgets(lengths):
    lengths = np.array(lengths)
    batches = list(length_batches(lengths, 150, 20))
    assert sorted(np.concatenate(batches)) == list(range(len(lengths)))
    for batch in batches:
        size = len(batch) * lengths[batch].max()
        assert size <= 150 or len(batch) == 1
        assert size - lengths[batch].sum() <= 20


def test_transformer_equals_a_plain_call_per_sentence(bert, tiny_bert):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_bert)
    model = transformers.AutoModel.from_pretrained(tiny_bert)
    expected = [model(**tokenizer(text, return_tensors="pt")).last_hidden_state[0] for text in TEXTS]
    encoded = bert(units_of(*TEXTS))
    for shift, rows in ((-1, slice(-2)), (0, slice(1, -1)), (1, slice(2, None))):
        torch.testing.assert_close(encoded.states(shift), torch.cat([states[rows] for states in expected]))


@given(LENGTHS)
def test_packed_batches_keep_to_their_budget(lengths):
    batches = [lengths[batch] for batch in packed_batches(np.array(lengths), 150)]
    assert [length for batch in batches for length in batch] == lengths
    assert all(sum(batch) <= 150 or len(batch) == 1 for batch in batches)


def random_bert(bert, folder, **settings):
    """With no weight at its initial 0 or 1, where a misplaced bias would not show."""
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.BertConfig(vocab_size=64, max_position_embeddings=64, **sizes | settings)
    plain = TransformerEncoder(transformers.BertModel(config), bert.tokenizer, bert.special_ids, 2).eval()
    torch.manual_seed(0)
    for parameter in plain.parameters():
        parameter += 0.2 * torch.randn_like(parameter)
    for name, data in plain.files().items():
        (folder / name).write_bytes(data)
    return plain


@pytest.mark.parametrize(("half", "tolerance"), [(None, 1e-4), (torch.float16, 0.03)])
@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
def test_packed_bert_equals_the_plain_one(bert, tmp_path, device, half, tolerance):
    plain = random_bert(bert, tmp_path)
    packed = PackedBert.from_files(tmp_path, plain.state_dict()).eval().to(device)
    packed.to(half)
    packed.halvings = 8 if device == "cuda" else 4  # several batches
    units = units_of(*TEXTS, "Playing 音乐" * 70, *TEXTS)
    criteria = np.arange(9, dtype=np.int32) % 2
    for shift in (-1, 0, 1):
        found = packed(units, criteria).states(shift).float().cpu()
        torch.testing.assert_close(found, plain(units, criteria).states(shift), atol=tolerance, rtol=0)
    assert packed(units_of()).states().shape == (0, 32)


@pytest.mark.parametrize(
    "settings", [{"hidden_act": "relu"}, {"is_decoder": True}, {"num_attention_heads": 8}]
)
def test_other_designs_are_not_packed(bert, tmp_path, settings):
    assert PackedBert.from_files(tmp_path, random_bert(bert, tmp_path, **settings).state_dict()) is None


def test_a_unit_takes_its_pieces_or_a_known_form(bert):
    units = units_of("Playing“說”,")
    rows = bert.piece_ids(units, np.arange(5))
    pieces = [[bert.tokenizer.id_to_token(piece) for piece in row if piece >= 0] for row in rows]
    assert pieces == [["play", "##ing"], ["「"], ["[UNK]"], ["」"], ["，"]]


def test_a_sentence_longer_than_the_encoder_is_windowed(bert):
    text = "我们喜欢音乐" * 30
    states = bert(units_of(text)).states()
    assert len(states) == len(text)
    torch.testing.assert_close(states[-10:], bert(units_of(text[-bert.window :])).states()[-10:])


@pytest.mark.parametrize(
    "family", ["Roberta", "Electra", "DistilBert", "ModernBert", "Albert", "DebertaV2", "RoFormer"]
)
def test_other_encoder_families_load_and_reload(tiny_bert, tmp_path, family):
    shutil.copytree(tiny_bert, tmp_path, dirs_exist_ok=True)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    tokens = dict.fromkeys(
        ["pad_token_id", "bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 1
    )
    config = getattr(transformers, f"{family}Config")(
        vocab_size=64, max_position_embeddings=40, **sizes, **tokens
    )
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    encoder = TransformerEncoder.from_pretrained(str(tmp_path), 0).eval()
    for name, data in encoder.files().items():
        (tmp_path / name).write_bytes(data)
    reloaded = TransformerEncoder.from_files(tmp_path, 0).eval()
    reloaded.load_state_dict(encoder.state_dict())
    use_onednn(reloaded)
    texts = [*TEXTS, "我" * 100]
    alone = torch.cat([encoder(units_of(text)).states() for text in texts])
    torch.testing.assert_close(reloaded(units_of(*texts)).states(), alone)


def test_a_stored_configuration_cannot_name_code(bert, tmp_path):
    for name, data in bert.files().items():
        (tmp_path / name).write_bytes(data)
    stored = json.loads((tmp_path / ENCODER_FILE).read_text())
    stored["transformers"] |= {"auto_map": {"AutoModel": "own.Model"}, "attn_implementation": "own_kernel"}
    (tmp_path / ENCODER_FILE).write_text(json.dumps(stored))
    config = TransformerEncoder.from_files(tmp_path, 0).body.config
    assert config._attn_implementation == "sdpa"
    assert not hasattr(config, "auto_map")


def test_bilstm_equals_a_bidirectional_lstm_per_sentence():
    encoder = BiLstmEncoder.from_units(units_of(*TEXTS), "", 0).eval()
    reference = torch.nn.LSTM(64, 200, bidirectional=True)
    backwards = {f"{name}_reverse": value for name, value in encoder.backwards.state_dict().items()}
    reference.load_state_dict(encoder.forwards.state_dict() | backwards)
    expected = []
    for text in TEXTS:
        vectors = encoder.embed(units_of(text), np.arange(len(text)))
        expected.append(reference(vectors[[1, *range(4, len(vectors)), 2]])[0][1:-1])
    torch.testing.assert_close(encoder(units_of(*TEXTS)).states(), torch.cat(expected))


@pytest.mark.parametrize("header", ["", "3 2\n"])
def test_pretrained_vectors_serve_both_scripts(tmp_path, header):
    (tmp_path / "vectors.txt").write_text(f"{header}說 1 -1\n我们 9 9\n我 -1 1\n", "utf-8")
    encoder = BiLstmEncoder.from_units(units_of("我们"), str(tmp_path / "vectors.txt"), 0)
    assert encoder.embed(units_of("说我"), np.arange(2))[4:].tolist() == [[1, -1], [-1, 1]]


@pytest.mark.parametrize("line", ["你 1", "你 1 x", "你 1 nan", "你"])
def test_a_bad_vector_is_refused_with_its_line(tmp_path, line):
    (tmp_path / "vectors.txt").write_text(f"我 1 2\n\n{line}\n", "utf-8")
    with pytest.raises(SpantagError, match=r"vectors\.txt, line 3"):
        BiLstmEncoder.from_units(units_of("我"), str(tmp_path / "vectors.txt"), 0)
