"""What a pooling request may send: token ids, chats, long inputs and bad ones."""

import json

import numpy as np
import openai
import pytest
from tokenizers import Tokenizer

from local_worker import LocalWorker
from polylora import pb
from support.calls import Code, generate, prompt, refused
from support.files import copy_fixture, edit_json
from support.heads import HEADS
from support.pooling import (
    YES_NO_TEMPLATE,
    classify,
    embed,
    floats,
    post,
    refusal,
    rerank,
    same_bits,
    start_heads,
)
from support.web import HTTP, openai_client

FOX = "The quick brown fox jumps over the lazy dog."
LONG = " ".join([FOX] * 30)
CHAT = [{"role": "user", "content": "One </s> model"}]
PAIR = {"model": "one-label", "query": "Who jumps?"}
JUDGED = {"query": "Who jumps?", "documents": [FOX], "prompt_template": YES_NO_TEMPLATE}


def tokenizer_of(fixture):
    return Tokenizer.from_file(str(HEADS / fixture / "model/tokenizer.json"))


def test_openais_client_reads_the_same_bits_in_both_encodings(causal):
    texts = [FOX, "One model"]
    expected = causal.client.embed(texts, adapter="features")
    tokens = sum(len(tokenizer_of("causal").encode(text).ids) for text in texts)

    with openai_client(causal) as client:
        for fields in {}, {"encoding_format": "float"}:
            response = client.embeddings.create(model="features", input=texts, **fields)

            assert same_bits(floats([item.embedding for item in response.data]), expected)
            assert (response.object, response.model) == ("list", "features")
            assert response.usage.prompt_tokens == response.usage.total_tokens == tokens


def test_the_response_to_openais_most_inputs_is_whole(causal):
    inputs = [[1, 3 + index % 290, 3 + index // 290] for index in range(2048)]

    for normalize in True, False:
        actual = embed(causal, inputs, model_token_ids=True, normalize=normalize)
        assert same_bits(actual, causal.client.embed(inputs, normalize=normalize))


def test_lists_of_ids_are_embedded_only_if_they_are_said_to_be_the_models(causal):
    ids = tokenizer_of("causal").encode(FOX).ids
    expected = embed(causal, FOX)

    with openai_client(causal) as client, pytest.raises(openai.BadRequestError) as caught:
        client.embeddings.create(model="features", input=[ids])
    assert "tiktoken" in caught.value.message
    assert "check_embedding_ctx_length=False" in caught.value.message

    assert same_bits(embed(causal, [ids], model_token_ids=True), expected)
    assert same_bits(embed(causal, ids), expected)
    assert same_bits(causal.client.embed([ids]), expected)


@pytest.mark.parametrize("opens_turn", [False, True])
def test_a_chat_ends_with_its_last_message_unless_asked(causal, opens_turn):
    tokenizer = tokenizer_of("causal")
    tokenizer.encode_special_tokens = True  # The message's "</s>" stays text.
    turn, opening = (
        tokenizer.encode(text, add_special_tokens=False).ids
        for text in ("user\nOne </s> model", "assistant\n")
    )
    expected = classify(causal, [1, *turn, 2] + [1, *opening] * opens_turn, "three-labels")
    fields = {"add_generation_prompt": True} if opens_turn else {}
    [over_grpc] = causal.client.classify([pb.Chat(messages=CHAT)], adapter="three-labels", **fields)

    assert same_bits(classify(causal, None, "three-labels", messages=CHAT, **fields), expected)
    assert same_bits(floats([over_grpc.probs]), expected)


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize(
    ("fixture", "most"), [("causal", 256), ("sentence", 96), ("embedder", 256)]
)
def test_a_text_is_cut_as_the_tokenizers_library_cuts_it(heads_workers, fixture, most, side):
    worker, tokenizer = heads_workers(fixture), tokenizer_of(fixture)

    for asked, length in (9, 9), (-1, most):
        tokenizer.enable_truncation(length, direction=side)
        expected = worker.client.embed([tokenizer.encode(LONG).ids])
        fields = {"truncate_prompt_tokens": asked, "prompt_name": ""}

        assert same_bits(embed(worker, LONG, truncation_side=side, **fields), expected)
        assert same_bits(
            worker.client.embed(LONG, truncate_left=side == "left", **fields), expected
        )


def test_a_reranker_cuts_only_the_document(causal):
    tokenizer = tokenizer_of("causal")
    around = len(tokenizer.encode(PAIR["query"], "").ids)
    tokenizer.enable_truncation(around + 5, strategy="only_second")
    [expected] = classify(causal, tokenizer.encode(PAIR["query"], LONG).ids, "one-label")

    for fields in {"truncate_prompt_tokens": around + 5}, {"max_tokens_per_doc": 5}:
        assert same_bits(rerank(causal, documents=[LONG], **PAIR, **fields), expected)

    tokenizer.no_truncation()
    short = tokenizer.decode(tokenizer.encode(LONG, add_special_tokens=False).ids[:5])
    cut = rerank(causal, **JUDGED | {"documents": [LONG]}, max_tokens_per_doc=5)
    assert same_bits(cut, rerank(causal, **JUDGED | {"documents": [short]}))


@pytest.mark.parametrize("fields", [PAIR, JUDGED], ids=["pair", "template"])
def test_a_document_cannot_spell_a_special_token_or_a_placeholder(causal, fields):
    def count(document, **more):
        body = post(causal, "/v1/rerank", **fields | {"documents": [document]}, **more)
        return body["usage"]["prompt_tokens"]

    assert count("</s>") > count("</s>", parse_special_tokens=True) == count("a")
    assert count("{query}") == count("a") - 1 + len(tokenizer_of("causal").encode("{query}")) - 1


IDENTITY = "torch.nn.modules.linear.Identity"


@pytest.mark.parametrize(
    ("file", "fields"),
    [
        ("config_sentence_transformers.json", {"activation_fn": IDENTITY}),
        ("config.json", {"sentence_transformers": {"activation_fn": IDENTITY}}),
        ("config.json", {"sbert_ce_default_activation_function": IDENTITY}),
    ],
)
def test_a_cross_encoders_activation_is_followed_or_refused(tmp_path, file, fields):
    pair = {"query": "Who jumps?", "documents": [FOX]}
    flags = []
    for name in "Identity", "Tanh":
        folder = copy_fixture("heads/causal/adapters/one-label", tmp_path / name)
        (folder / file).write_text(json.dumps(fields).replace("Identity", name))
        flags.append(f"--adapter={name}={folder}")

    with start_heads("causal", *flags, adapters=["one-label"]) as worker:
        raw = rerank(worker, **pair, model="one-label", use_activation=False)
        assert same_bits(rerank(worker, **pair, model="Identity"), raw)
        assert "activation_fn" in refusal(worker, "/v1/rerank", **pair, model="Tanh")["message"]
        assert same_bits(rerank(worker, **pair, model="Tanh", use_activation=False), raw)


def save_as_cross_encoder(folder, template, instruction):
    (folder / "chat_template.jinja").write_text(template)
    settings = {"model_type": "CrossEncoder", "prompts": {"query": instruction}}
    settings["default_prompt_name"] = "query"
    (folder / "config_sentence_transformers.json").write_text(json.dumps(settings))


QUESTION = (
    "Judge whether the Document meets the requirements based on the Query and the Instruct "
    "provided."
)
INSTRUCTION = "Given a web search query, retrieve relevant passages that answer the query"


@pytest.mark.parametrize("saved", [("Relevant?", INSTRUCTION), (QUESTION, "Find the law")])
def test_a_cross_encoder_with_its_own_question_is_not_asked_the_usual_one(tmp_path, saved):
    folder = copy_fixture("heads/causal/model", tmp_path / "model")
    save_as_cross_encoder(folder, *saved)
    fields = {"prompt_template": "{query}{document}", "yes_token": "y", "no_token": "n"}

    with LocalWorker(folder, "--kv-tokens=1024") as worker:
        for missing in fields:
            with refused(Code.FAILED_PRECONDITION, "CrossEncoder", missing):
                worker.client.rerank("Who?", [FOX], **fields | {missing: ""})
        assert len(worker.client.rerank("Who?", [FOX], **fields)) == 1


@pytest.mark.parametrize("is_cross_encoder", [False, True])
def test_qwen3_rerankers_prompt_is_the_default(tmp_path, is_cross_encoder):
    folder = copy_fixture("heads/causal/model", tmp_path / "model")
    for path in folder / "tokenizer.json", folder / "tokenizer_config.json":
        path.write_text(
            path.read_text().replace("</s>", "<|im_end|>").replace("<s>", "<|im_start|>")
        )
    edit_json(folder / "config.json", max_position_embeddings=1024)
    if is_cross_encoder:
        save_as_cross_encoder(folder, QUESTION, INSTRUCTION)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    text = (
        "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query "
        'and the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
        f"<|im_start|>user\n<Instruct>: Find it\n<Query>: Who?\n<Document>: {FOX}<|im_end|>\n"
        "<|im_start|>assistant\n<think>\n\n</think>\n\n"
    )
    row = pb.Row(tokens=tokenizer.encode(text, add_special_tokens=False).ids)

    with LocalWorker(folder, HTTP, "--kv-tokens=1024") as worker:
        [score] = rerank(worker, "Who?", [FOX], instruction="Find it", use_activation=False)
        [logits] = worker.client.step([row], logits=True).logits
    yes, no = (logits[tokenizer.token_to_id(word)] for word in ("yes", "no"))
    assert np.isclose(score, yes - no, rtol=0, atol=1e-5)


@pytest.mark.parametrize("path", ["/v1/rerank", "/v2/rerank", "/rerank"])
def test_top_n_keeps_the_best_and_equal_scores_keep_their_order(causal, path):
    documents = [FOX, {"text": "One model"}, FOX, "One model"]
    whole = post(causal, path, documents=documents, **PAIR)["results"]
    best = post(causal, path, documents=documents, top_n=3, return_documents=False, **PAIR)

    assert [result["index"] for result in whole] in ([0, 2, 1, 3], [1, 3, 0, 2])
    assert best["results"] == [
        {"index": result["index"], "relevance_score": result["relevance_score"]}
        for result in whole[:3]
    ]


EMBED, CLASSIFY, RERANK = "/v1/embeddings", "/classify", "/v1/rerank"


@pytest.mark.parametrize(
    ("path", "body", "parameter", "words"),
    [
        (EMBED, {}, "input", "a string"),
        (EMBED, {"input": []}, "input", "at least one"),
        (EMBED, {"input": ["a", 5]}, "input[1]", "token ids"),
        (EMBED, {"input": [5, 300]}, "input", "outside the vocabulary"),
        (EMBED, {"input": ["a"] * 2049}, "input", "more than the queue's 2048"),
        (EMBED, {"input": "", "add_special_tokens": False}, "input", "token"),
        (EMBED, {"input": "a", "dimensions": 41}, "dimensions", "have 40"),
        (EMBED, {"input": "a", "dimensions": 0}, "dimensions", "must be"),
        (EMBED, {"input": "a", "encoding_format": "bytes"}, "encoding_format", "base64"),
        (EMBED, {"input": "a", "temperature": 1}, "temperature", "not supported"),
        (EMBED, {"input": "a", "messages": CHAT}, "input", "not supported"),
        (EMBED, {"input": "a", "prompt_name": "query"}, "prompt_name", "query"),
        (EMBED, {"input": "a", "prompt_name": "a\0"}, "prompt_name", "NUL"),
        (
            EMBED,
            {"input": [5], "model": "sentence-mean", "prompt_name": "query"},
            "input",
            "a text",
        ),
        (EMBED, {"input": "a", "truncation_side": "up"}, "truncation_side", "left"),
        (CLASSIFY, {"input": "a"}, "model", "no score head"),
        (CLASSIFY, {"input": "a", "model": "generating"}, "model", "SEQ_CLS"),
        (RERANK, {"documents": ["a"]}, "query", "a string"),
        (RERANK, PAIR, "documents", "a list"),
        (RERANK, PAIR | {"documents": ["a", {"image": "b"}]}, "documents[1]", "a string"),
        (RERANK, PAIR | {"documents": ["a"], "top_n": -1}, "top_n", "whole number"),
        (RERANK, PAIR | {"documents": ["a"], "instruction": "b"}, "instruction", "{instruction}"),
        (RERANK, PAIR | {"documents": ["a"], "yes_token": "y"}, None, "has a score head"),
        (RERANK, JUDGED | {"model": "three-labels"}, None, "3 labels"),
        (RERANK, JUDGED | {"prompt_template": None}, "prompt_template", "no score head"),
        (RERANK, JUDGED | {"prompt_template": "{query}"}, "prompt_template", "exactly once"),
        (RERANK, JUDGED | {"prompt_template": "{query}" * 9999}, "prompt_template", "64 KiB"),
        (RERANK, JUDGED | {"no_token": "not at all"}, "no_token", "must be one"),
    ],
)
def test_bad_input_is_refused_by_name(causal, path, body, parameter, words):
    error = refusal(causal, path, **body)

    assert words in error["message"]
    assert error["param"] == parameter


@pytest.mark.parametrize(
    ("path", "body", "words"),
    [
        (EMBED, {"input": ["a", LONG]}, "'input[1]': it has"),
        (EMBED, {"input": FOX * 100_000}, "it has more than"),
        (EMBED, {"input": LONG, "model": "sentence-last"}, "max_seq_length is 96"),
        (CLASSIFY, {"input": LONG, "model": "one-label"}, "'truncate_prompt_tokens'"),
        (RERANK, JUDGED | {"truncate_prompt_tokens": 3}, "cannot be cut to 3"),
    ],
)
def test_a_long_input_is_refused_as_clients_expect(causal, path, body, words):
    error = refusal(causal, path, **body)

    assert error["code"] == "context_length_exceeded"
    assert error["message"].startswith("the prompt is too long: ")
    assert words in error["message"]


def test_bad_calls_are_refused_over_grpc(causal):
    with refused(Code.NOT_FOUND, "nobody"):
        causal.client.embed("a", adapter="nobody")
    with refused(Code.FAILED_PRECONDITION, "no score head"):
        causal.client.classify("a")
    with refused(Code.OUT_OF_RANGE, "documents[1]", "context is 256"):
        causal.client.rerank("a", ["b", LONG], adapter="one-label")
    with refused(Code.INVALID_ARGUMENT, "no 'text', 'tokens' or 'chat'"):
        causal.stub.Embed(pb.EmbedRequest(inputs=[pb.Input()]))
    with refused(Code.INVALID_ARGUMENT, "unknown 'kind' 9"):
        causal.step([pb.Row(tokens=[5], kind=9)])


def test_a_base_without_an_lm_head_says_what_it_cannot_do(heads_workers):
    worker = heads_workers("embedder")

    assert "lm_head" in refusal(worker, "/v1/completions", prompt="a")["message"]
    assert "lm_head" in refusal(worker, RERANK, **JUDGED)["message"]
    with refused(Code.FAILED_PRECONDITION, "lm_head"):
        generate(worker, prompt([5]))
