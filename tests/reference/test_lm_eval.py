"""lm-evaluation-harness scores an adapter through the worker as it does through PEFT."""

import os

os.environ |= {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_DATASETS_OFFLINE": "1", "no_proxy": "127.0.0.1"}

import datasets
import lm_eval
import pytest
from lm_eval.tasks import TaskManager

from local_worker import DEMO_ADAPTERS, LocalWorker, download_model
from support.web import HTTP

# Model-written and model-labelled.
QUESTIONS = [
    ("What colour is a ripe banana?", ["yellow", "blue", "bright purple"], 0),
    ("Which animal barks?", ["a cat", "a dog", "a goldfish"], 1),
    ("What is the capital of France?", ["Rome", "Zürich", "Paris"], 2),
    ("How many legs has a spider?", ["6", "8", "12"], 1),
    ("What do bees make?", ["honey", "cheese", "glass"], 0),
    ("Which of these is a metal?", ["wool", "granite", "copper"], 2),
    ("What comes after Monday?", ["Tuesday", "Sunday", "March"], 0),
    ("Which is the largest?", ["the Moon", "the Earth", "the Sun"], 2),
]
PASSAGES = [
    "The tide came in before dawn, and by noon the harbour was full of small boats.",
    "A café in Kraków sold 1,250 pastries on Friday; on Saturday it sold none, being closed.",
    "Each row of a batch picks its own adapter, and the base weights never change. " * 9,
]
METRICS = "acc", "acc_norm", "word_perplexity", "bits_per_byte"
CONTEXT = 96  # The last passage takes two windows.


def task(name, documents, **fields):
    splits = {"test": datasets.Dataset.from_list(documents)}
    return {"task": name, "custom_dataset": lambda **_: splits, "test_split": "test"} | fields


def evaluate(back_end, arguments):
    choices = task(
        "choices",
        [dict(zip(["question", "options", "label"], row, strict=True)) for row in QUESTIONS],
        output_type="multiple_choice",
        doc_to_text="Question: {{question}}\nAnswer:",
        doc_to_choice="options",
        doc_to_target="label",
        metric_list=[{"metric": "acc"}, {"metric": "acc_norm"}],
    )
    perplexity = task(
        "perplexity",
        [{"text": text} for text in PASSAGES],
        output_type="loglikelihood_rolling",
        doc_to_text="",
        doc_to_target="text",
        metric_list=[{"metric": "word_perplexity"}, {"metric": "bits_per_byte"}],
    )
    return lm_eval.simple_evaluate(
        back_end,
        arguments,
        tasks=[choices, perplexity],
        task_manager=TaskManager(include_defaults=False),
        batch_size=4,
        bootstrap_iters=0,
    )


def scores(report):
    results = {name: value for task in report["results"].values() for name, value in task.items()}
    return {name: results[f"{name},none"] for name in METRICS}


def answers(report):
    """The logprob of each option, and whether it is the greedy continuation."""
    samples = report["samples"]["choices"]
    return [response for sample in samples for response in sample["filtered_resps"]]


@pytest.fixture(scope="module")
def expected():
    arguments = {"pretrained": download_model(), "peft": str(DEMO_ADAPTERS / "pirate")}
    return evaluate("hf", arguments | {"dtype": "float32", "device": "cpu", "max_length": CONTEXT})


@pytest.fixture(scope="module")
def worker():
    flags = HTTP, "--kv-dtype=f32", "--kv-tokens=4096", f"--adapter-dir={DEMO_ADAPTERS}"
    with LocalWorker(download_model(), *flags) as started:
        yield started


def evaluate_worker(worker, name, tokenizer):
    arguments = {"model": name, "base_url": f"{worker.url}/v1/completions"}
    arguments |= {
        "tokenizer_backend": tokenizer,
        "tokenizer": download_model() if tokenizer == "huggingface" else None,
    }

    # That back end takes one token off for the answer, and one more for the start of a window.
    return evaluate("local-completions", arguments | {"max_length": CONTEXT + 2})


@pytest.mark.parametrize("tokenizer", ["huggingface", "remote"])
def test_local_completions_has_the_scores_of_hf(worker, expected, tokenizer):
    actual = evaluate_worker(worker, "pirate", tokenizer)
    print(scores(actual), "against", scores(expected))

    assert scores(actual) == pytest.approx(scores(expected), rel=1e-4)
    for own, wanted in zip(answers(actual), answers(expected), strict=True):
        assert own == (pytest.approx(wanted[0], abs=1e-3), wanted[1])


def test_those_scores_are_the_adapters(worker, expected):
    base = scores(evaluate_worker(worker, "", "remote"))
    assert base["word_perplexity"] != pytest.approx(scores(expected)["word_perplexity"], rel=1e-2)
