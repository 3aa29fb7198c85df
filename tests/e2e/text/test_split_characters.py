"""Logprobs of tokens that are part of a character, or of none."""

import codecs
import itertools
import json
import random

import pytest
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from local_worker import LocalWorker
from support.files import copy_fixture
from support.web import HTTP, events, fetch

PIECES = [*(bytes([byte]) for byte in "é日 a".encode()), b"<s>"]
START = 1  # The id of <s>.


class ByteLevel:
    """The fixture's tokenizer. Python's decoder says which bytes make each character."""

    def __init__(self, path):
        self.tokenizer = Tokenizer.from_file(str(path))
        self.ids = {b"<s>": START}
        text = "é日 a"
        [(names, _)] = pre_tokenizers.ByteLevel(False, use_regex=False).pre_tokenize_str(text)
        for byte, name in zip(text.encode(), names, strict=True):
            self.ids[bytes([byte])] = self.tokenizer.token_to_id(name)

    def offsets(self, pieces):
        data = b"".join(pieces)
        owners = []
        for number in itertools.count():
            rest = data[len(owners) :]
            try:
                size = len(rest.decode()[:1].encode())
            except UnicodeDecodeError as error:
                size = len(rest[: error.start].decode()[:1].encode()) or error.end
            owners += [number] * max(size, 1)
            if not rest:
                return [owners[len(b"".join(pieces[:index]))] for index in range(len(pieces))]


class ByteFallback:
    """As Llama 2's: one bad byte turns each byte of its run into a replacement character."""

    def __init__(self, path):
        names = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁", "a"]
        vocabulary = {name: number for number, name in enumerate(names)}
        self.tokenizer = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
        self.tokenizer.add_special_tokens(names[:3])
        self.tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        )
        self.tokenizer.decoder = decoders.Sequence(
            [
                decoders.Replace("▁", " "),
                decoders.ByteFallback(),
                decoders.Fuse(),
                decoders.Strip(" ", 1, 0),
            ]
        )
        self.tokenizer.save(str(path))
        self.ids = {piece: 3 + piece[0] for piece in PIECES}
        self.ids |= {b"a": vocabulary["a"], b"<s>": START}

    def offsets(self, pieces):
        found, text = [], ""
        for is_run, group in itertools.groupby(
            pieces, lambda piece: len(piece) < 2 and piece != b"a"
        ):
            group = list(group)
            data = b"".join(group)
            is_broken = is_run and data.decode(errors="ignore").encode() != data

            for index in range(len(group)):
                before = b"".join(group[:index])
                found.append(
                    len(text) + len(before if is_broken else before.decode(errors="ignore"))
                )
            text += "\ufffd" * len(data) if is_broken else data.decode()
        return [max(offset - text.startswith(" "), 0) for offset in found]


@pytest.fixture(scope="module", params=[ByteLevel, ByteFallback])
def served(request, tmp_path_factory):
    model = copy_fixture("llama/model", tmp_path_factory.mktemp("served") / "model")
    (model / "chat_template.jinja").write_text("{{ messages[0].content }}")
    reference = request.param(model / "tokenizer.json")

    with LocalWorker(model, HTTP, "--kv-tokens=4096") as worker:
        yield worker, reference


def spelling(piece, prefix):
    try:
        return piece.decode()
    except UnicodeDecodeError:
        return prefix + "".join(f"\\x{byte:02x}" for byte in piece)


def piece_of(token):
    return codecs.escape_decode(token.removeprefix("bytes:"))[0]


def among(reference, pieces):
    """Parameters for answers that are drawn from these pieces alone."""
    biases = {reference.ids[piece]: 100 for piece in pieces}
    return {"logit_bias": biases, "temperature": 4, "seed": 1, "n": 32, "max_tokens": 12}


def whole_and_streamed(worker, body):
    """The choices, which a stream must join up to."""
    choices = json.loads(fetch(worker, "/v1/completions", body)[1])["choices"]
    parts = [chunk["choices"][0] for chunk in events(worker, "/v1/completions", body)]

    for choice in choices:
        own = [part for part in parts if part["index"] == choice["index"]]
        assert "".join(part["text"] for part in own) == choice["text"]
        for name, column in choice["logprobs"].items():
            assert [item for part in own for item in part["logprobs"][name]] == column
    return choices


@pytest.mark.parametrize("pieces", [PIECES[:-1], [b"\xc3", b"\xa9", b"a"], [b" ", b"a", b"<s>"]])
def test_an_answers_tokens_point_at_their_characters(served, pieces):
    worker, reference = served
    body = among(reference, pieces) | {"prompt": [START], "logprobs": 1}

    for choice in whole_and_streamed(worker, body):
        logprobs = choice["logprobs"]
        drawn = [piece_of(token) for token in logprobs["tokens"]]
        shown = [b"" if piece == b"<s>" else piece for piece in drawn]

        assert choice["text"] == reference.tokenizer.decode([reference.ids[p] for p in drawn])
        assert logprobs["tokens"] == [spelling(piece, "bytes:") for piece in drawn]
        assert logprobs["text_offset"] == reference.offsets(shown)
        for token, value, top in zip(
            logprobs["tokens"], logprobs["token_logprobs"], logprobs["top_logprobs"], strict=True
        ):
            assert top[token] == value or token == " "  # With fallback, "▁" is spelled alike.


def test_no_offset_lies_past_a_stop_string(served):
    worker, reference = served
    body = among(reference, [b"\xc3", b"\xa9", b"a"]) | {"prompt": "a", "logprobs": 0}
    choices = whole_and_streamed(worker, body | {"stop": "aaa"})
    stopped = [choice for choice in choices if choice["finish_reason"] == "stop"]

    assert stopped
    for choice in stopped:
        assert choice["logprobs"]["text_offset"][-3:] == [len(choice["text"])] * 3


def test_the_tokens_of_echoed_ids_point_at_their_characters(served):
    worker, reference = served
    draw = random.Random(1)
    lists = [draw.choices(PIECES, k=12) for _ in range(32)]
    lists.append([bytes([byte]) for byte in " é日a日".encode()])
    body = {"echo": True, "logprobs": 0, "max_tokens": 0}
    body["prompt"] = [[reference.ids[piece] for piece in pieces] for pieces in lists]

    for choice, pieces in zip(whole_and_streamed(worker, body), lists, strict=True):
        assert choice["logprobs"]["text_offset"] == reference.offsets(pieces)


def test_the_tokens_of_an_echoed_string_point_at_their_characters(served):
    worker, reference = served
    text = "a日é 😀a"
    body = {"prompt": text, "echo": True, "logprobs": 0, "max_tokens": 0}
    [choice] = whole_and_streamed(worker, body)

    starts = [start for start, _ in reference.tokenizer.encode(text).offsets]
    assert choice["logprobs"]["text_offset"] == starts


def test_a_chat_gives_each_tokens_own_bytes(served):
    worker, reference = served
    body = among(reference, PIECES[:-1]) | {"logprobs": True, "top_logprobs": 20, "n": 4}
    body["messages"] = [{"role": "user", "content": "a"}]

    for choice in json.loads(fetch(worker, "/v1/chat/completions", body)[1])["choices"]:
        entries = choice["logprobs"]["content"]
        ids = [reference.ids[bytes(entry["bytes"])] for entry in entries]
        text = reference.tokenizer.decode([reference.ids[b"a"], *ids])

        assert "a" + choice["message"]["content"] == text
        alternatives = [other for entry in entries for other in entry["top_logprobs"]]
        for entry in entries + alternatives:
            assert entry["token"] == spelling(bytes(entry["bytes"]), "")
