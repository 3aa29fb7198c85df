"""Classifiers, embeddings and rerankers, against PEFT, sentence-transformers and transformers."""

import json
import shutil

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer
from transformers import AutoTokenizer

from local_worker import DEMO_ADAPTERS, LocalWorker, chat_prompt, download_model
from polylora import logits_of, pb
from reference import head_oracle, oracle
from reference.random_models import perturb
from support.calls import Code, load, refused
from support.files import edit_json
from support.golden import log_softmax, relative_error
from support.heads import HEADS
from support.web import HTTP, fetch, openai_client

# The texts are model-written, and so are their labels.
LABELS = {0: "billing", 1: "bug", 2: "praise"}
TRAINING_TEXTS = [
    "I was charged twice this month.",
    "The app crashes when I log in.",
    "Thank you, I love this product!",
    "Please refund my last invoice.",
    "Saving a file gives error 500.",
    "Great work, the team is wonderful.",
]
TEXTS = [
    "Why is there a second charge on my card?",
    "The page freezes, and then it shows an error. " * 6,
    "Merci, c'est génial 🙂",
]
PROMPTS = {"query": "Query: ", "document": "Text: "}

# This is the prompt of Qwen3-Reranker's model card.
RERANK_PROMPT = (
    "<|im_start|>system\nJudge whether the Document meets the requirements based on the Query and "
    'the Instruct provided. Note that the answer can only be "yes" or "no".<|im_end|>\n'
    "<|im_start|>user\n<Instruct>: Given a web search query, retrieve relevant passages that "
    "answer the query\n<Query>: {query}\n<Document>: {document}<|im_end|>\n"
    "<|im_start|>assistant\n<think>\n\n</think>\n\n"
)


@pytest.fixture(scope="module")
def folder():
    return download_model()


@pytest.fixture(scope="module")
def tokenizer(folder):
    return AutoTokenizer.from_pretrained(folder)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return tmp_path_factory.mktemp("adapters")


@pytest.fixture(scope="module")
def worker(folder, saved):
    flags = [f"--adapter={name}={DEMO_ADAPTERS / name}" for name in ("json", "pirate")]
    flags += [HTTP, f"--adapter-dir={saved}", "--served-model-name=base"]

    with LocalWorker(folder, "--kv-dtype=f32", "--kv-tokens=4096", *flags) as started:
        yield started


def lora(task):
    return LoraConfig(task_type=task, r=4, lora_alpha=8, target_modules=["q_proj", "v_proj"])


def assert_close(actual, expected):
    """Within 1e-4, which NaN is not."""
    assert np.shape(actual) == np.shape(expected)
    error = np.max(np.abs(np.subtract(actual, expected)))
    print("largest error:", error)
    assert error < 1e-4


def post(worker, path, **body):
    status, text = fetch(worker, path, body)
    assert status == 200, text
    return json.loads(text)


@pytest.fixture(scope="module")
def probabilities(folder, tokenizer, saved):
    """Trains and saves the adapter "tickets", and gives PEFT's probabilities for TEXTS."""
    torch.manual_seed(0)
    base = head_oracle.load_classifier(folder, id2label=LABELS, pad_token_id=tokenizer.pad_token_id)
    model = get_peft_model(base, lora("SEQ_CLS"))
    batch = tokenizer(TRAINING_TEXTS, padding=True, return_tensors="pt")
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 3e-4)

    losses = []
    for _ in range(4):
        loss = model(**batch, labels=torch.arange(len(TRAINING_TEXTS)) % len(LABELS)).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.item())
    model.save_pretrained(saved / "tickets")
    base.config.save_pretrained(saved / "tickets")

    def predict():
        scores = [head_oracle.scores(model, tokenizer.encode(text)) for text in TEXTS]
        return np.exp(log_softmax(np.array(scores)))

    expected = predict()
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            parameter.data.zero_()

    # Probabilities near 0 or 1 would hide an error, and so would a LoRA that changes little.
    assert losses[-1] < losses[0]
    assert expected.max() < 0.99
    assert np.abs(predict() - expected).max() > 0.01
    return expected


def test_a_trained_classifier_shares_a_pass_with_two_generating_adapters(
    worker, folder, tokenizer, probabilities
):
    load(worker, "tickets", path="tickets")
    handles = worker.handles()
    question = tokenizer.encode(chat_prompt("What is the capital of France?"))
    rows = [pb.Row(adapter_handle=handles[name], tokens=question) for name in ("json", "pirate")]
    rows += [
        pb.Row(adapter_handle=handles["tickets"], tokens=tokenizer.encode(text), kind="KIND_SCORES")
        for text in TEXTS
    ]
    for number, row in enumerate(rows):
        row.sequence_id = number

    step = worker.step(rows, output="OUTPUT_LOGITS")
    worker.step(release_all=True)

    assert step.forward_passes == 1
    assert_close(
        np.exp(log_softmax(np.array([row.values for row in step.rows[2:]]))), probabilities
    )
    for index, name in enumerate(["json", "pirate"]):
        expected = oracle.logits(oracle.load(folder, DEMO_ADAPTERS / name), question)[-1]
        assert relative_error(logits_of(step)[index], expected) < 1e-3
        assert step.rows[index].token == expected.argmax()


def test_the_trained_classifier_over_http(worker, probabilities):
    answers = post(worker, "/classify", model="tickets", input=TEXTS)["data"]

    assert_close([answer["probs"] for answer in answers], probabilities)
    assert [answer["label"] for answer in answers] == [LABELS[i] for i in probabilities.argmax(1)]


def openai_embeddings(worker, name, **fields):
    answer = openai_client(worker).embeddings.create(model=name, input=TEXTS, **fields)
    return [each.embedding for each in answer.data]


def sentence_model(first, mode, include_prompt=True, normalizes=True):
    pooling = Pooling(first.get_embedding_dimension(), mode, include_prompt)
    modules = [first, pooling, *([Normalize()] if normalizes else [])]
    return SentenceTransformer(modules=modules, device="cpu", prompts=PROMPTS)


def transformer_module(folder, **options):
    return Transformer(str(folder), model_kwargs={"dtype": torch.float32}, **options)


def test_the_real_models_embeddings(worker, folder):
    model = sentence_model(transformer_module(folder, **head_oracle.PLAIN_TEXT), "lasttoken")
    shortened = head_oracle.embeddings(model, TEXTS, truncate_dim=64, normalize_embeddings=True)

    assert_close(openai_embeddings(worker, "base"), head_oracle.embeddings(model, TEXTS))
    assert_close(openai_embeddings(worker, "base", dimensions=64), shortened)


def test_an_adapter_that_sentence_transformers_saved_with_its_defaults(worker, folder, saved):
    """The library then puts each text through the chat template."""
    torch.manual_seed(0)
    model = sentence_model(transformer_module(folder), "mean")
    model.add_adapter(lora("FEATURE_EXTRACTION"))
    for name, parameter in model.named_parameters():
        parameter.requires_grad = "lora_B" in name
    perturb(model)
    model.save(str(saved / "search"), create_model_card=False)

    for name in None, "query":
        actual = openai_embeddings(worker, "search", extra_body={"prompt_name": name})
        assert_close(actual, head_oracle.embeddings(model, TEXTS, prompt_name=name))


@pytest.fixture(scope="module")
def small_worker(saved):
    flags = f"--adapter-dir={saved}", "--kv-dtype=f32", "--kv-tokens=1024"
    with LocalWorker(HEADS / "causal/model", *flags) as started:
        yield started


@pytest.mark.parametrize("include_prompt", [True, False])
@pytest.mark.parametrize("mode", Pooling.POOLING_MODES)
@pytest.mark.parametrize("source", ["sentence-mean", "sentence-chat"])
def test_every_pooling_mode_on_a_small_model(
    small_worker, saved, monkeypatch, source, mode, include_prompt
):
    """The second text is over max_seq_length, so both sides cut it."""
    name = f"{source}-{mode}-{include_prompt}"
    adapter = shutil.copytree(HEADS / "causal/adapters" / source, saved / name)
    edit_json(adapter / "1_Pooling/config.json", pooling_mode=mode, include_prompt=include_prompt)
    monkeypatch.chdir(HEADS / "causal")  # The adapter's config names its base as "model".
    load(small_worker, name, path=name)

    model = head_oracle.load_sentence_model(adapter)
    for prompt_name in None, "query":
        options = {"adapter": name, "prompt_name": prompt_name, "truncate_prompt_tokens": -1}
        expected = head_oracle.embeddings(model, TEXTS, prompt_name=prompt_name)
        assert_close(small_worker.client.embed(TEXTS, **options), expected)


def test_a_reranker_that_answers_yes_or_no(worker, folder, tokenizer):
    query = "Was I billed twice?"
    model = oracle.load(folder, DEMO_ADAPTERS / "pirate")
    words = tokenizer.convert_tokens_to_ids(["yes", "no"])
    prompts = [tokenizer.encode(RERANK_PROMPT.format(query=query, document=text)) for text in TEXTS]
    logits = np.array([oracle.logits(model, tokens)[-1, words] for tokens in prompts])
    expected = np.exp(log_softmax(logits))[:, 0]

    results = post(worker, "/v1/rerank", model="pirate", query=query, documents=TEXTS)["results"]
    order = [result["index"] for result in results]

    assert 0.01 < expected.min() < expected.max() < 0.99
    assert order == np.argsort(-expected).tolist()
    assert_close([result["relevance_score"] for result in results], expected[order])


@pytest.mark.parametrize("form", ["pair", "raw", "chat", "prompt"])
def test_a_cross_encoder_is_scored_as_it_was_saved_or_refused(tmp_path, form):
    torch.manual_seed(0)
    base = HEADS / "causal/model"
    head_oracle.load_classifier(base, num_labels=1, pad_token_id=0).save_pretrained(
        tmp_path / "base"
    )
    tokenizer = AutoTokenizer.from_pretrained(base)
    tokenizer.chat_template = tokenizer.chat_template if form == "chat" else None
    tokenizer.save_pretrained(tmp_path / "base")

    settings = {
        "prompt": {"prompts": PROMPTS, "default_prompt_name": "query"},
        "raw": {"activation_fn": torch.nn.Identity()},
    }.get(form, {})
    model = CrossEncoder(str(tmp_path / "base"), device="cpu", **settings)
    model.save(str(tmp_path / "model"), create_model_card=False)
    expected = model.predict([("Who", text) for text in TEXTS], batch_size=1)
    template = {
        "chat": "<s>query\n{query}</s><s>document\n{document}</s>",
        "prompt": "<s>Query: {query}<s>{document}",
    }.get(form, "")

    with LocalWorker(tmp_path / "model", "--kv-dtype=f32", "--kv-tokens=1024") as worker:
        if template:
            with refused(Code.FAILED_PRECONDITION, "CrossEncoder", "prompt_template"):
                worker.client.rerank("Who", TEXTS)
        results = worker.client.rerank("Who", TEXTS, prompt_template=template)
    assert_close([each.relevance_score for each in results], np.sort(expected)[::-1])
