"""Tokenize and Detokenize against the `tokenizers` library."""

import json

import pytest
from tokenizers import AddedToken, Regex, Tokenizer, normalizers, pre_tokenizers

from local_worker import LocalWorker
from support.calls import Code, assert_refusal, detokenize, inspect, refused
from support.files import copy_fixture
from support.golden import FIXTURES, SAMPLES, needs_samples
from support.texts import check_tokenizer, with_split_pipeline

BYTE_LEVEL = FIXTURES / "llama/model/tokenizer.json"
PHI_4_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def test_the_fixtures_tokenizer(worker):
    check_tokenizer(worker, FIXTURES / "llama/model/tokenizer.json", 500)


def test_ids_past_the_tokenizer_have_no_text_and_past_the_model_are_refused(worker):
    assert detokenize(worker, [330]) == ""
    with refused(Code.INVALID_ARGUMENT, "331"):
        detokenize(worker, [331])


@pytest.fixture
def folder(tmp_path):
    """A model to put a tokenizer.json in."""
    return copy_fixture("llama-f16/model", tmp_path / "model")


def check_variant(folder, tokenizer, count=600):
    tokenizer.save(str(folder / "tokenizer.json"))
    with LocalWorker(folder) as worker:
        check_tokenizer(worker, folder / "tokenizer.json", count)


@needs_samples
@pytest.mark.parametrize("name", ["llama2", "mistral", "resaved-by-trainer"])
def test_real_tokenizers(folder, name):
    (folder / "tokenizer.json").symlink_to(
        SAMPLES.resolve() / "tokenizers" / name / "tokenizer.json"
    )
    with LocalWorker(folder) as worker:
        check_tokenizer(worker, folder / "tokenizer.json", 3000)


@needs_samples
@pytest.mark.parametrize("split", [False, True])
@pytest.mark.parametrize("scheme", ["first", "always", "never"])
def test_metaspace(folder, scheme, split):
    tokenizer = Tokenizer.from_file(str(SAMPLES / "tokenizers/llama2/tokenizer.json"))
    tokenizer.normalizer = normalizers.Sequence([])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=split)
    check_variant(folder, tokenizer)


@needs_samples
@pytest.mark.parametrize("fuse", [False, True])
def test_unknown_characters_and_normalized_added_tokens(folder, fuse):
    tokenizer = Tokenizer.from_file(str(SAMPLES / "tokenizers/llama2/tokenizer.json"))
    tokenizer.model.byte_fallback, tokenizer.model.fuse_unk = False, fuse
    tokenizer.add_tokens([AddedToken("<tool>", normalized=True), AddedToken("to be")])
    tokenizer.add_special_tokens([AddedToken("[PAD]", normalized=True, special=True)])
    check_variant(folder, tokenizer)


@pytest.mark.parametrize("family", ["llama3", "qwen"])
def test_split_pipelines(folder, family):
    check_variant(folder, with_split_pipeline(Tokenizer.from_file(str(BYTE_LEVEL)), family))


@pytest.mark.parametrize(
    "split",
    [
        pre_tokenizers.Split(" ", "merged_with_previous"),
        pre_tokenizers.Split("aa", "merged_with_previous"),
        pre_tokenizers.Split(Regex(PHI_4_PATTERN), "removed", invert=True),
        pre_tokenizers.Split(Regex(r"\p{L}+| +"), "removed", invert=True),
    ],
    ids=["gemma", "overlapping", "phi-4", "dropping"],
)
def test_other_splits(folder, split):
    tokenizer = Tokenizer.from_file(str(BYTE_LEVEL))
    spelling = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([split, spelling])
    check_variant(folder, tokenizer)


def test_added_token_flags_and_training_leftovers(folder):
    tokenizer = Tokenizer.from_file(str(BYTE_LEVEL))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(False), pre_tokenizers.ByteLevel(add_prefix_space=True)]
    )
    tokenizer.add_tokens(
        [
            AddedToken("<left>", lstrip=True),
            AddedToken("<right>", rstrip=True, normalized=False),
            AddedToken("Hello", single_word=True),
            AddedToken("<left> and more"),
            AddedToken("語の"),
            AddedToken("é<"),
        ]
    )
    tokenizer.enable_truncation(4)
    tokenizer.enable_padding(length=64)
    check_variant(folder, tokenizer, 1500)


@pytest.mark.parametrize("unit", ["the", " ", "\n ", "7", "日", "\u0301\u0323", "<s", "!"])
def test_a_megabyte_without_a_break(folder, unit):
    """Quadratic work on any of these would take minutes."""
    tokenizer = with_split_pipeline(Tokenizer.from_file(str(BYTE_LEVEL)), "qwen")
    tokenizer.save(str(folder / "tokenizer.json"))
    text = unit * (900_000 // len(unit.encode()))

    with LocalWorker(folder) as worker:
        assert worker.tokenize(text) == tokenizer.encode(text).ids


@pytest.mark.parametrize(
    ("stage", "change", "word"),
    [
        ("model", {"type": "Unigram"}, "Unigram"),
        ("model", {"dropout": 0.1}, "dropout"),
        ("model", {"end_of_word_suffix": "</w>"}, "end_of_word_suffix"),
        ("normalizer", {"type": "NFKC"}, "NFKC"),
        ("pre_tokenizer", {"type": "Whitespace"}, "Whitespace"),
        ("pre_tokenizer", {"type": "Split", "pattern": {"Regex": "a"}}, "behavior"),
        ("post_processor", {"type": "RobertaProcessing"}, "RobertaProcessing"),
        ("decoder", {"type": "WordPiece"}, "WordPiece"),
    ],
)
def test_other_stages_are_refused_by_name(folder, stage, change, word):
    fields = json.loads(BYTE_LEVEL.read_text())
    fields[stage] = (fields[stage] or {}) | change
    (folder / "tokenizer.json").write_text(json.dumps(fields))

    assert_refusal(inspect(folder), Code.UNIMPLEMENTED, "tokenizer.json", stage, word)


def test_a_runaway_pattern_fails_its_call_alone(folder):
    tokenizer = Tokenizer.from_file(str(BYTE_LEVEL))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(r"(a|aa)+\d"), "isolated")
    tokenizer.save(str(folder / "tokenizer.json"))

    with LocalWorker(folder) as worker:
        with refused(Code.INVALID_ARGUMENT, "too much work"):
            worker.tokenize("a" * 80 + " 1")
        assert worker.tokenize("aa1") == tokenizer.encode("aa1").ids
