import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from esker.errors import EskerError
from esker.formats import ModelFile, Tokenizer, read_gguf
from esker.formats.checkpoint_tokenizer import tokenizer_metadata
from tests.formats.samples import RECORDED, VOCABULARY, one_line_error, recorded, tokenizer_file

seeded = settings(derandomize=True, database=None, deadline=None)


@pytest.fixture(scope="module")
def tokenizer():
    return Tokenizer.from_file(tokenizer_file())


def assert_matches(tokenizer, cases):
    for case in cases:
        assert tokenizer.encode(case["text"], special=True) == case["special"]
        assert tokenizer.encode(case["text"]) == case["plain"]


def test_ids_are_those_of_transformers(tokenizer):
    assert_matches(tokenizer, recorded("small")["texts"])


def test_the_hybrids_keep_marks_with_their_letters_as_transformers_does():
    metadata = tokenizer_metadata(RECORDED / "qwen35_tokenizer", VOCABULARY)
    assert metadata["tokenizer.ggml.pre"] == "qwen35"
    del metadata["tokenizer.ggml.normalizer.nfc"]  # as in the published files
    cases = recorded("qwen35")["texts"]
    assert_matches(Tokenizer(ModelFile(RECORDED, metadata, {})), cases)
    older = Tokenizer(ModelFile(RECORDED, metadata | {"tokenizer.ggml.pre": "qwen2"}, {}))
    assert any(older.encode(case["text"]) != case["plain"] for case in cases)


@pytest.mark.granite
@pytest.mark.parametrize("pre", ["gpt-2", "refact"], ids=["ours", "published"])
def test_granite_ids_are_those_of_transformers(granite, pre):
    model = read_gguf(granite)
    assert model.text("tokenizer.ggml.pre") == "gpt-2"
    renamed = ModelFile(model.path, {**model.metadata, "tokenizer.ggml.pre": pre}, {})
    assert_matches(Tokenizer.from_file(renamed), recorded("granite")["texts"])


@seeded
@given(st.text())
def test_text_comes_back(tokenizer, text):
    assert tokenizer.decode(tokenizer.encode(text)) == unicodedata.normalize("NFC", text)


@seeded
@given(st.lists(st.integers(0, VOCABULARY - 1)))
def test_streamed_text_equals_plain_text(tokenizer, ids):
    stream = tokenizer.stream()
    assert "".join(map(stream.push, ids)) + stream.flush() == tokenizer.decode(ids)


def test_a_stream_gives_whole_characters_only(tokenizer):
    ids = {tokenizer.token_bytes(token): token for token in range(VOCABULARY)}
    stream = tokenizer.stream()
    pieces = [stream.push(ids[bytes([byte])]) for byte in b"\xe6\xad\xaa\x85\xe6"]
    assert [*pieces, stream.flush()] == ["", "", "歪", "\ufffd", "", "\ufffd"]


def test_control_tokens_give_no_text_and_end_replies(tokenizer):
    ids = tokenizer.encode("<|im_start|><think><|im_end|><|endoftext|>", special=True)
    assert tokenizer.decode(ids) == "<think>"
    assert tokenizer.end_tokens == set(ids[2:])


def test_lone_surrogates_are_replaced(tokenizer):
    assert tokenizer.decode(tokenizer.encode("a\udc80b\ud83e\udd99\ud800")) == "a\ufffdb🦙\ufffd"


def test_a_run_too_long_for_the_regex_engine_is_encoded_or_refused_in_one_line(tokenizer):
    text = " " * 2_000_000 + "x"
    try:
        assert tokenizer.decode(tokenizer.encode(text)) == text
    except EskerError as error:
        assert "Shorten" in str(error)


def test_bos_needs_both_the_caller_and_the_file(tokenizer):
    asking = Tokenizer.from_file(tokenizer_file(add_bos_token=True, bos_token_id=5))
    assert asking.encode("", add_bos=True) == [5]
    assert asking.encode("") == tokenizer.encode("", add_bos=True) == []


@pytest.mark.parametrize("token", [-1, VOCABULARY])
def test_an_id_outside_the_vocabulary_is_refused(tokenizer, token):
    with one_line_error(f"no token {token}"):
        tokenizer.decode([token])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model": None}, "Give token ids"),
        ({"model": "none"}, "Give token ids"),
        ({"model": "llama"}, "'llama'"),
        ({"pre": "tekken"}, "'tekken' is not one of"),
        ({"tokens": [1, 2]}, "list of strings"),
        ({"token_type": [1]}, "have 1 types"),
        ({"merges": ["no-such pieces"]}, "damaged"),
        ({"merges": ["unpaired"]}, "damaged"),
        ({"merges": ["z z"]}, "damaged"),
        ({"merges": ["<|im_start|> <|im_start|>"]}, "damaged"),
        ({"eos_token_id": VOCABULARY}, "past the last token"),
    ],
)
def test_an_unusable_tokenizer_is_refused(changes, cause):
    with one_line_error("tiny: ", cause):
        Tokenizer.from_file(tokenizer_file(**changes))
