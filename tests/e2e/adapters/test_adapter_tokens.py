"""Tokens and end tokens that a folder brings. tests/reference compares them with transformers'."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
from tokenizers import Tokenizer, pre_tokenizers

from local_worker import LocalWorker
from polylora import pb
from support.calls import (
    Code,
    Finish,
    assert_refusal,
    collect,
    generate,
    inspect,
    load,
    prompt,
    refused,
    render,
    run_program,
    start_generating,
    unload,
)
from support.files import LFS_POINTER, copy_fixture, edit_json, inline
from support.golden import FIXTURES, SAMPLES, needs_samples, start_fixture
from support.token_folders import (
    BASE_TOKENIZER,
    DONE,
    FIRST_SPARE,
    LAYOUTS,
    TURN,
    declared_in_the_config,
    described,
    in_spare_rows,
    lay_out,
    save_tokenizer,
    write_json,
)
from support.web import HTTP, fetch, openai_client

BASE = Tokenizer.from_file(str(BASE_TOKENIZER))
HI = [{"role": "user", "content": "hi"}]
HI_IDS = BASE.encode("hi", add_special_tokens=False).ids
MODEL_END = 2

each_layout = pytest.mark.parametrize("layout", LAYOUTS, ids=lambda layout: layout.__name__)


@pytest.fixture
def folder(scratch):
    return copy_fixture("llama/adapters/a", scratch)


def forced(token, adapter, **fields):
    """A prompt whose answer is this token, up to three times."""
    return prompt([1], adapter=adapter, allowed_token_ids=[token], **{"max_tokens": 3} | fields)


def ends_at(worker, token, adapter):
    [answer] = generate(worker, forced(token, adapter))
    return answer.last.finish == Finish.FINISH_STOP


def check_own_tokens(worker, name, turn, done):
    client = worker.client

    assert list(render(worker, HI, name).tokens) == [turn, *HI_IDS, done, turn]
    assert client.tokenize(f"hi{TURN}", adapter=name) == [1, *HI_IDS, turn]
    assert client.detokenize([turn, *HI_IDS, done], adapter=name) == "hi"
    assert client.detokenize([turn, done], adapter=name, special_tokens=True) == TURN + DONE

    ended, spelled = generate(
        worker, forced(done, name), forced(turn, name, keep_special_tokens=True)
    )
    assert (ended.tokens, ended.text, ended.last.finish) == ([done], "", Finish.FINISH_STOP)
    assert (spelled.text, spelled.last.finish) == (TURN * 3, Finish.FINISH_LENGTH)


@each_layout
def test_an_adapters_tokens(worker, folder, layout):
    loaded = load(worker, "own", path=str(lay_out(layout, folder)))
    check_own_tokens(worker, "own", *LAYOUTS[layout])
    assert set(loaded.end_tokens) == {MODEL_END, LAYOUTS[layout][1]}

    # They belong to the name: "a" has the same weights, and so the same handle.
    assert loaded.handle == worker.handles()["a"]
    assert worker.client.tokenize(TURN, adapter="a") == BASE.encode(TURN).ids
    assert not ends_at(worker, FIRST_SPARE + 1, "a")


@each_layout
def test_a_models_tokens(tmp_path, layout):
    folder = lay_out(layout, copy_fixture("llama/model", tmp_path / "model"))
    adapter = f"--adapter=a={FIXTURES / 'llama/adapters/a'}"

    with LocalWorker(folder, "--kv-tokens=256", adapter) as worker:
        check_own_tokens(worker, "", *LAYOUTS[layout])
        check_own_tokens(worker, "a", *LAYOUTS[layout])
        assert set(worker.info().end_tokens) == {MODEL_END, LAYOUTS[layout][1]}


@each_layout
def test_an_upload_brings_its_tokens(worker, folder, layout):
    worker.client.upload_adapter("own", lay_out(layout, folder))
    check_own_tokens(worker, "own", *LAYOUTS[layout])


def test_an_unknown_inline_file_is_refused(worker, folder):
    files = inline(folder)
    files.text_files.add(name="tokenizer.model", contents=b"?")
    with refused(Code.INVALID_ARGUMENT, "tokenizer.model"):
        load(worker, "own", files=files)


def test_a_config_without_a_tokenizer_applies_to_the_models(worker, folder):
    (lay_out(declared_in_the_config, folder) / "tokenizer.json").unlink()
    load(worker, "own", path=str(folder))
    check_own_tokens(worker, "own", FIRST_SPARE, FIRST_SPARE + 1)

    declared = {0: described(TURN), FIRST_SPARE: described(DONE)}
    edit_json(folder / "tokenizer_config.json", added_tokens_decoder=declared)
    load(worker, "own", path=str(folder))
    check_own_tokens(worker, "own", 0, FIRST_SPARE)


@pytest.mark.parametrize(
    ("file", "keeps_the_models"), [("generation_config.json", False), ("config.json", True)]
)
def test_end_tokens_by_id(worker, folder, file, keeps_the_models):
    write_json(folder / file, {"eos_token_id": [40, 41]})
    load(worker, "own", path=str(folder))

    assert [ends_at(worker, token, "own") for token in (40, 41, 42)] == [True, True, False]
    assert ends_at(worker, MODEL_END, "own") == keeps_the_models
    assert not ends_at(worker, 40, "")


def test_an_adapter_keeps_the_stages_that_it_was_trained_with(worker, folder):
    """transformers 5 saves SmolLM2's tokenizer without its splitting of digits."""
    tokenizer = Tokenizer.from_file(str(BASE_TOKENIZER))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    load(worker, "own", path=str(folder))

    text = "the   12"
    assert worker.client.tokenize(text, adapter="own") == tokenizer.encode(text).ids
    assert worker.tokenize(text) == BASE.encode(text).ids != tokenizer.encode(text).ids


def load_spelling(worker, folder, name, spelling, **fields):
    save_tokenizer(folder, spelling)
    return load(worker, name, path=str(folder), **fields)


def test_one_id_has_two_spellings_in_one_batch(worker, folder):
    load_spelling(worker, folder, "left", "<left>")
    load_spelling(worker, folder, "right", "<right>")

    names = ["left", "right", ""]
    prompts = [forced(FIRST_SPARE, name, keep_special_tokens=True) for name in names]
    assert [answer.text for answer in generate(worker, *prompts)] == [
        "<left>" * 3,
        "<right>" * 3,
        "",
    ]


def test_a_request_keeps_the_tokens_that_it_began_with(worker, folder):
    load_spelling(worker, folder, "own", "<old>")
    long = forced(FIRST_SPARE, "own", keep_special_tokens=True, max_tokens=100)
    call = start_generating(worker, *[long] * 8)
    first = next(call)

    load_spelling(worker, folder, "own", "<new>", replace=True)
    unload(worker, "own")
    assert {answer.text for answer in collect([first, *call], 8)} == {"<old>" * 100}


def test_a_replacement_never_mixes_an_old_template_with_new_weights(worker):
    versions = {}
    for name in "ab":
        versions[name] = inline(FIXTURES / "llama/adapters" / name)
        versions[name].chat_template = "{% for _ in range(20000) %}{% endfor %}" + f"I am {name}"
    chat = pb.Prompt(chat=pb.Chat(messages=HI), adapter="own", max_tokens=6, ignore_eos=True)

    def answer():
        return tuple(generate(worker, chat)[0].tokens)

    pure = set()
    for files in versions.values():
        load(worker, "own", files=files, replace=True)
        pure.add(answer())

    # A request starts again after each replacement, and gives up after 16, so each one meets fewer.
    seen = set()
    with ThreadPoolExecutor() as pool:
        for attempt in range(40):
            answering = pool.submit(answer)
            for name in "ababab"[: 1 + attempt % 6]:
                load(worker, "own", files=versions[name], replace=True)
            seen.add(answering.result())
    assert seen <= pure


def swap_two_ids(model):
    model["vocab"]["a"], model["vocab"]["b"] = model["vocab"]["b"], model["vocab"]["a"]


@pytest.mark.parametrize(
    ("change", "word"),
    [
        (swap_two_ids, "vocabulary"),
        (lambda model: model["vocab"].update(novel=FIRST_SPARE), "vocabulary"),
        (lambda model: model["vocab"].pop("~"), "vocabulary"),
        (lambda model: model["merges"].pop(), "merges"),
        (lambda model: model["merges"].reverse(), "merges"),
    ],
)
def test_another_vocabulary_or_other_merges_are_refused(worker, folder, change, word):
    fields = json.loads(BASE_TOKENIZER.read_text())
    change(fields["model"])
    write_json(folder / "tokenizer.json", fields)

    with refused(Code.INVALID_ARGUMENT, "tokenizer.json", word, "another base model"):
        load(worker, "own", path=str(folder))
    report = inspect(folder, "--model", FIXTURES / "llama/model")
    assert_refusal(report, Code.INVALID_ARGUMENT, "tokenizer.json", word)


@pytest.mark.parametrize(
    ("name", "contents", "words"),
    [
        ("tokenizer.json", LFS_POINTER, "tokenizer.json.*LFS"),
        ("tokenizer.json", b'{"model": ', "tokenizer.json.*JSON"),
        ("tokenizer_config.json", b"", "tokenizer_config.json.*empty"),
        ("special_tokens_map.json", b'{"eos_token": 5}', "eos_token"),
        ("added_tokens.json", b"[]", "added_tokens.json"),
        ("generation_config.json", b'{"eos_token_id": "x"}', "generation_config.json"),
        ("chat_template.jinja", b"", "chat_template.jinja.*empty"),
        ("chat_template.jinja", b"{% for m in messages %}", "chat template"),
    ],
)
def test_a_malformed_file_refuses_the_adapter(worker, folder, name, contents, words):
    (folder / name).write_bytes(contents)
    with refused(Code.INVALID_ARGUMENT, *words.split(".*")):
        load(worker, "own", path=str(folder))


def test_a_malformed_tokenizer_config_refuses_the_model(tmp_path):
    model = copy_fixture("llama/model", tmp_path / "model")
    (model / "tokenizer_config.json").write_text('{"eos_token": ')
    result = run_program("generate", "--model", model, "--max-tokens=1", "hi")

    assert result.returncode != 0
    assert "tokenizer_config.json: not valid JSON" in result.stderr


def test_a_token_beyond_the_models_rows_fails_only_where_it_is_used(worker, folder):
    save_tokenizer(folder, *(f"<pad{number}>" for number in range(6)))
    load(worker, "own", path=str(folder))

    assert generate(worker, pb.Prompt(text="<pad4>", adapter="own", max_tokens=1))[0].tokens
    with refused(Code.INVALID_ARGUMENT, "token 331", "outside the vocabulary"):
        generate(worker, pb.Prompt(text="<pad5>", adapter="own"))


def test_an_added_token_may_stand_for_unknown_characters(worker, folder):
    fields = json.loads(BASE_TOKENIZER.read_text())
    fields["pre_tokenizer"] = None
    fields["model"]["unk_token"] = "<what>"
    fields["model"]["vocab"]["<what>"] = 4_000_000
    fields["added_tokens"].append(described("<what>") | {"id": 4_000_000})
    write_json(folder / "tokenizer.json", fields)
    load(worker, "own", path=str(folder))

    expected = Tokenizer.from_file(str(folder / "tokenizer.json")).encode("日the").ids
    assert worker.client.tokenize("日the", adapter="own") == expected
    assert 4_000_000 in expected


def test_added_tokens_have_a_limit(worker, folder):
    write_json(folder / "added_tokens.json", {f"{id:01024}": id for id in range(400, 4500)})
    with refused(Code.INVALID_ARGUMENT, "limit of 4 MiB"):
        load(worker, "own", path=str(folder))


def test_over_http_and_from_the_command_line(tmp_path):
    folder = lay_out(in_spare_rows, copy_fixture("llama/adapters/a", tmp_path / "own"))
    turn, done = LAYOUTS[in_spare_rows]

    with start_fixture("llama", HTTP, "--adapter-dir", tmp_path, adapters=[]) as worker:
        answer = openai_client(worker).chat.completions.create(
            model="own", messages=HI, logit_bias={done: 100}, max_tokens=5, logprobs=True
        )
        assert answer.usage.prompt_tokens == len(HI_IDS) + 3
        assert (answer.choices[0].finish_reason, answer.usage.completion_tokens) == ("stop", 1)

        echo = openai_client(worker).completions.create(
            model="own", prompt=[turn, done], echo=True, max_tokens=0, logprobs=0
        )
        assert echo.choices[0].text == TURN + DONE
        assert echo.choices[0].logprobs.tokens == [TURN, DONE]

        body = {"model": "own", "prompt": TURN, "return_token_strs": True}
        assert json.loads(fetch(worker, "/tokenize", body)[1])["token_strs"] == ["<s>", TURN]
        body = {"model": "own", "tokens": [done]}
        assert json.loads(fetch(worker, "/detokenize", body)[1])["prompt"] == DONE
        [expected] = generate(worker, prompt([1, turn], adapter="own", max_tokens=8))

    flags = ["--model", FIXTURES / "llama/model", f"--adapter=own={folder}", "--max-tokens=8"]
    assert run_program("generate", *flags, "--use=own", TURN).stdout == expected.text + "\n"


@needs_samples
@pytest.mark.unsanitized
def test_adapters_cost_memory_for_their_added_tokens_only(tmp_path):
    model = copy_fixture("llama/model", tmp_path / "model")
    shutil.copy(SAMPLES / "tokenizers/llama2/tokenizer.json", model)
    text = (model / "tokenizer.json").read_text()
    folder = copy_fixture("llama/adapters/a", tmp_path / "own")

    with LocalWorker(model, "--kv-tokens=256", "--adapter-dir", tmp_path) as worker:
        for number in range(30):
            if number == 10:
                before = worker.memory()
            (folder / "tokenizer.json").write_text(text.replace('"</s>"', f'"<end{number}>"'))
            load(worker, str(number), path=str(folder))

        # One whole tokenizer takes over 5 MB.
        assert worker.memory() - before < 5e6
        assert worker.client.tokenize("<end17>", adapter="17") == [1, 2]


@needs_samples
def test_llama_2_chats_get_the_ids_of_metas_own_code(tmp_path):
    """It encodes each turn apart, so "[INST]" starts with 518, "▁[". transformers 4 agrees."""
    model = copy_fixture("llama/model", tmp_path / "model")
    shutil.copytree(SAMPLES / "tokenizers/llama2", model, dirs_exist_ok=True)
    messages = [*HI, {"role": "assistant", "content": "yo"}, {"role": "user", "content": "ok"}]
    opening, closing = [1, 518, 25580, 29962], [518, 29914, 25580, 29962]

    with LocalWorker(model, "--kv-tokens=256") as worker:
        assert list(render(worker, messages).tokens) == [
            *[*opening, 7251, *closing, 24800, 29871, 2],
            *[*opening, 3431, *closing],
        ]
