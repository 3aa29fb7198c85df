"""A folder's tokens, and the options that steer an answer, against transformers."""

import json
import shutil
from pathlib import Path

import pytest
import torch
from transformers import AutoTokenizer

from local_worker import DEMO_ADAPTERS, LocalWorker, download_model
from polylora import pb
from reference import oracle
from support.calls import Finish, generate, load, prompt, render
from support.files import copy_fixture, edit_json
from support.golden import FIXTURES, start_fixture
from support.texts import hard_strings
from support.token_folders import (
    DONE,
    FIRST_SPARE,
    LAYOUTS,
    TURN,
    described,
    in_spare_rows,
    lay_out,
    write_json,
)

HI = [{"role": "user", "content": "hi"}]
DECLARED = {0: "<unk>", 1: "<s>", 2: "</s>", FIRST_SPARE: TURN, FIRST_SPARE + 1: DONE}
DECLARED = {id: described(token) for id, token in DECLARED.items()}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("adapters")


@pytest.fixture(scope="module")
def worker(root):
    with start_fixture("llama", "--adapter-dir", root, "--kv-dtype=f32", adapters=["a"]) as started:
        yield started


@pytest.fixture(scope="module")
def real_worker(root):
    with LocalWorker(download_model(), "--adapter-dir", root, "--kv-tokens=256") as started:
        yield started


def check_folder(worker, folder, texts):
    reference = AutoTokenizer.from_pretrained(folder)
    loaded = load(worker, "own", path=str(folder), replace=True)
    client = worker.client

    assert reference.eos_token_id in loaded.end_tokens
    for text in texts:
        tokens = reference.encode(text)
        assert client.tokenize(text, adapter="own") == tokens, ascii(text)
        for keep in (False, True):
            expected = reference.decode(tokens, skip_special_tokens=not keep)
            assert client.detokenize(tokens, adapter="own", special_tokens=keep) == expected

    chat = reference.apply_chat_template(HI, add_generation_prompt=True, return_dict=False)
    assert list(render(worker, HI, "own").tokens) == chat
    return reference


@pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout.__name__)
def test_the_layouts(worker, root, tmp_path, layout):
    folder = lay_out(layout, copy_fixture("llama/adapters/a", root / tmp_path.name))
    edit_json(folder / "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast")

    reference = check_folder(worker, folder, hard_strings(100, [TURN, DONE, "<unk>", "</s>"]))
    assert tuple(reference.convert_tokens_to_ids([TURN, DONE])) == LAYOUTS[layout]


@pytest.mark.parametrize("name", ["PreTrainedTokenizerFast", "GPT2Tokenizer", "Qwen2Tokenizer"])
@pytest.mark.parametrize(
    ("fields", "added_tokens"),
    [
        ({"added_tokens_decoder": DECLARED | {FIRST_SPARE: described("<x>")}}, {}),
        ({"added_tokens_decoder": DECLARED | {FIRST_SPARE: described(TURN, rstrip=True)}}, {}),
        ({"extra_special_tokens": {"tool_token": "<x>"}, "pad_token": "<y>"}, {}),
        ({"image_token": "<x>", "bos_token": "<y>"}, {}),
        ({}, {"<x>": FIRST_SPARE, "<y>": FIRST_SPARE + 2}),
    ],
)
def test_files_that_disagree(worker, root, tmp_path, name, fields, added_tokens):
    folder = lay_out(in_spare_rows, copy_fixture("llama/adapters/a", root / tmp_path.name))
    edit_json(folder / "tokenizer_config.json", tokenizer_class=name, **fields)
    write_json(folder / "added_tokens.json", added_tokens)

    check_folder(worker, folder, [f"{token} a" for token in (TURN, DONE, "<x>", "<y>")])


def test_the_real_model_with_reserved_tokens_renamed_and_saved_by_transformers(real_worker, root):
    model = Path(download_model())
    folder = shutil.copytree(DEMO_ADAPTERS / "pirate", root / "pirate")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        text = (model / name).read_text().replace("<repo_name>", TURN)
        (folder / name).write_text(text.replace("<file_sep>", DONE))

    template = "<|turn|>{{ messages[0].content }}<|done|><|turn|>"
    AutoTokenizer.from_pretrained(folder, eos_token=DONE, chat_template=template).save_pretrained(
        folder
    )
    reference = check_folder(real_worker, folder, hard_strings(300, [TURN, DONE, "<repo_name>"]))

    ending = [reference.eos_token_id]
    chat = pb.Prompt(chat=pb.Chat(messages=HI), adapter="own", allowed_token_ids=ending)
    [answer] = generate(real_worker, chat)
    assert (answer.last.prompt_tokens, answer.last.finish) == (4, Finish.FINISH_STOP)


def test_smollm2_keeps_the_ids_that_it_was_trained_on(real_worker):
    """These are from transformers 4.42.3, which saved the model. Version 5 splits the spaces."""
    config = json.loads(Path(download_model(), "config.json").read_text())

    assert config["transformers_version"] == "4.42.3"
    assert real_worker.tokenize("a   12") == [81, 333, 33, 34]


@pytest.mark.parametrize("ending", ["It is", "It is ", "", "CONTINUE_FINAL_MESSAGE_TAG is\n"])
def test_continuing_the_final_message(real_worker, ending):
    messages = [*HI, {"role": "assistant", "content": ending}]
    expected = AutoTokenizer.from_pretrained(download_model()).apply_chat_template(
        messages, continue_final_message=True, tokenize=False
    )
    assert render(real_worker, messages, continue_final_message=True).text == expected


def test_min_tokens_stop_tokens_and_allowed_tokens(worker):
    model = oracle.load(FIXTURES / "llama/model", FIXTURES / "llama/adapters/a")
    tokens, allowed = [1, 40, 50, 60], list(range(2, 331, 9))

    def with_transformers(stop_tokens, least):
        output = model.generate(
            input_ids=torch.tensor([tokens]),
            max_new_tokens=30,
            min_new_tokens=least,
            eos_token_id=[2, *stop_tokens],
            suppress_tokens=sorted(set(range(331)) - set(allowed)),
        )
        return output[0, len(tokens) :].tolist()

    stop_tokens = with_transformers([], 0)[1:3]
    for least in (0, 6):
        fields = {"min_tokens": least, "stop_token_ids": stop_tokens, "allowed_token_ids": allowed}
        [answer] = generate(worker, prompt(tokens, adapter="a", max_tokens=30, **fields))
        assert answer.tokens == with_transformers(stop_tokens, least)
