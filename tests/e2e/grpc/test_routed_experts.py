"""A token's experts are the same however it is computed, and each token gives them once.

reference/test_routed_experts.py compares them with transformers'.
"""

import base64
import io
import json
import random

import numpy as np
import pytest

from local_worker import LocalWorker
from polylora import pb, routed_experts_of
from support.calls import Code, prompt, refused, run_program
from support.cuda import PROGRAMS
from support.files import ADAPTER_CONFIG, copy_fixture, edit_json
from support.golden import FIXTURES, start_fixture
from support.web import HTTP, events, fetch, metric, openai_client

TEXT, CHAT = "/v1/completions", "/v1/chat/completions"
ADAPTER = f"--adapter=a={FIXTURES}/qwen3-moe/adapters/all-linear"
SHAPE = (3, 3)  # The fixture's layers, of which the second is dense, and a token's experts.


def random_tokens(seed, count):
    return random.Random(seed).choices(range(3, 101), k=count)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """The fixture with a longer context, a template, and a token for each ASCII letter."""
    folder = copy_fixture("qwen3-moe/model", tmp_path_factory.mktemp("routed") / "model")
    tokenizer = json.loads((FIXTURES / "llama/model/tokenizer.json").read_text())
    vocab = tokenizer["model"]["vocab"]
    tokenizer["model"] |= {"vocab": {k: v for k, v in vocab.items() if v < 101}, "merges": []}

    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "chat_template.jinja").write_text("{{ messages[0].content }}:")
    edit_json(folder / "config.json", max_position_embeddings=1024)
    return folder


@pytest.fixture(scope="module")
def mixture(model):
    with LocalWorker(model, HTTP, ADAPTER, "--kv-tokens=1024", "--prefill-tokens=23") as worker:
        yield worker


def alone(worker, tokens, adapter=""):
    """The experts of one row that has a pass to itself, and leaves no page that others can find."""
    handle = worker.handles()[adapter]
    row = pb.Row(adapter_handle=handle, tokens=tokens, cache_salt="alone", routed_experts_start=0)
    [result] = worker.client.step([row]).rows
    worker.step(release_all=True)
    return routed_experts_of(result)


def check_answers(worker, *prompts):
    """Asserts that each answer has the experts that it asked for. Gives each one's pieces."""
    pieces = list(worker.client.generate(*prompts))
    answers = [[one for one in pieces if one.index == index] for index in range(len(prompts))]

    for given, own in zip(prompts, answers, strict=True):
        if not given.HasField("routed_experts_start"):
            assert not any(piece.HasField("routed_experts") for piece in own)
            continue
        tokens = [*given.tokens.ids, *(token for piece in own for token in piece.tokens)]
        expected = alone(worker, tokens if given.prompt_only else tokens[:-1], given.adapter)
        assert np.array_equal(routed_experts_of(own), expected[given.routed_experts_start :])
    return answers


def test_the_shape_is_known_beforehand(mixture):
    info = mixture.info()
    experts = alone(mixture, random_tokens(0, 9))

    assert (info.layer_count, info.experts_per_token, info.expert_count) == (*SHAPE, 5)
    assert experts.shape == (9, *SHAPE)
    assert not experts[:, 1].any()
    assert all(len(set(chosen)) == 3 for chosen in experts[:, ::2].reshape(-1, 3))


@pytest.mark.parametrize("program", PROGRAMS)
def test_asking_changes_no_logit_and_a_batch_changes_no_expert(program):
    tokens = random_tokens(1, 12)

    def run(worker, **asking):
        """Three rows of which the second may ask: a prefill, and then decode passes."""
        steps = []
        for start, end in (0, 9), (9, 10), (10, 11), (11, 12):
            rows = [
                pb.Row(
                    sequence_id=index,
                    adapter_handle=worker.handles()[name],
                    position=start,
                    tokens=tokens[start:end],
                    **(asking if index == 1 else {}),
                )
                for index, name in enumerate(["", "all-linear", "all-linear"])
            ]
            steps.append(worker.client.step(rows, logits=True))
        return steps

    with start_fixture("qwen3-moe", adapters=["all-linear"], program=program) as worker:
        plain, asked = run(worker), run(worker, routed_experts_start=2)
        expected = alone(worker, tokens, "all-linear")

    assert [step.logits.tobytes() for step in asked] == [step.logits.tobytes() for step in plain]
    assert np.array_equal(routed_experts_of(step.rows[1] for step in asked), expected[2:])
    assert not any(step.rows[0].HasField("routed_experts") for step in asked)


def test_a_row_takes_from_the_cache_only_what_precedes_its_start(mixture):
    tokens = random_tokens(2, 70)
    expected = alone(mixture, tokens)
    mixture.client.step([pb.Row(tokens=tokens)])

    for start, cached in (0, 0), (15, 0), (37, 32), (69, 64), (70, 64), (2**32 - 1, 64):
        row = pb.Row(tokens=tokens, no_output=True, routed_experts_start=start)
        [result] = mixture.client.step([row]).rows
        assert result.cached_tokens == cached
        assert np.array_equal(routed_experts_of(result), expected[start:])
    mixture.step(release_all=True)


def test_a_later_turn_keeps_its_cache_hits(mixture):
    first = random_tokens(3, 50)
    [own] = check_answers(
        mixture, prompt(first, max_tokens=20, ignore_eos=True, routed_experts_start=0)
    )
    known = first + [token for piece in own for token in piece.tokens]
    second = known + random_tokens(4, 30)

    for start, cached in (len(known) - 1, 64), (len(second), 96), (0, 0):
        [own] = check_answers(mixture, prompt(second, max_tokens=1, routed_experts_start=start))
        assert own[-1].cached_tokens == cached


def test_a_long_prompt_comes_in_small_messages(model):
    with LocalWorker(model, "--kv-tokens=1024", "--prefill-tokens=1024") as worker:
        long = prompt(random_tokens(5, 600), prompt_only=True, routed_experts_start=0)
        [own] = check_answers(worker, long)

    assert [piece.routed_experts.tokens for piece in own] == [256, 256, 88]


def test_drafts_and_stops_keep_tokens_and_experts_aligned(mixture):
    letters = mixture.client.tokenize("ab", special_tokens=False)
    prompts = [
        prompt(
            random.Random(seed).choices(letters, k=40),
            adapter="a" * (seed % 2),
            allowed_token_ids=letters,
            max_tokens=25 + seed,
            stop=["aaaaaa", "bbbbbb", "babab"] * (seed % 3 == 0),
            routed_experts_start=seed,
        )
        for seed in range(12)
    ]
    answers = [own for one in prompts for own in check_answers(mixture, one)]

    drafted = metric(mixture, "polylora_draft_tokens_total")
    assert 0 < metric(mixture, "polylora_accepted_draft_tokens_total") < drafted
    assert {bool(own[-1].stop_string) for own in answers} == {False, True}


@pytest.mark.parametrize("cache", ["on", "off"])
def test_preemption_repeats_none_and_loses_none(model, cache):
    flags = "--kv-tokens=256", "--prefill-tokens=23", f"--prefix-cache={cache}"
    prompts = [
        prompt(
            random_tokens(seed, 30 + seed),
            adapter="a" * (seed % 2),
            max_tokens=70,
            ignore_eos=True,
            routed_experts_start=None if seed == 2 else 5 * seed,
        )
        for seed in range(7)
    ]

    with LocalWorker(model, HTTP, ADAPTER, *flags) as worker:
        check_answers(worker, *prompts)
        assert metric(worker, "polylora_preemptions_total") > 0


def test_a_replayed_sequence_gives_only_the_experts_of_its_row():
    """The fixture's layers slide, so a rewind far back must compute earlier tokens again."""
    tokens = random_tokens(9, 120)

    with start_fixture("mixtral", "--prefix-cache=off", adapters=[]) as worker:
        expected = alone(worker, tokens)
        for start, end in (0, 60), (60, 119), (119, 120), (30, 45):
            row = pb.Row(position=start, tokens=tokens[start:end], routed_experts_start=0)
            [result] = worker.client.step([row]).rows
            assert np.array_equal(routed_experts_of(result), expected[start:end])


def test_a_row_that_overflows_fails_though_it_has_no_output(model, tmp_path):
    huge = copy_fixture("qwen3-moe/adapters/all-linear", tmp_path / "huge")
    edit_json(huge / ADAPTER_CONFIG, lora_alpha=1e30)

    with LocalWorker(model, f"--adapter=huge={huge}", "--kv-tokens=256") as worker:
        fields = {"adapter_handle": worker.handles()["huge"], "routed_experts_start": 0}
        [result] = worker.client.step([pb.Row(tokens=[5, 6], no_output=True, **fields)]).rows

    assert "not finite" in result.message
    assert not result.HasField("routed_experts")


def of_vllm(text):
    return np.load(io.BytesIO(base64.b64decode(text)), allow_pickle=False)


def of_sglang(response):
    data = base64.b64decode(response["sglext"]["routed_experts"])
    return np.frombuffer(data, np.int32).reshape(-1, *SHAPE)


def joined(chunks):
    """A stream as a whole response. Only a choice's last chunk may have its experts."""
    whole, choices = {}, {}
    for chunk in chunks:
        whole |= chunk
        for delta in chunk["choices"]:
            assert ("routed_experts" in delta) == (delta["finish_reason"] is not None)
            choice = choices.get(delta["index"], {"token_ids": []})
            tokens = choice["token_ids"] + delta.get("token_ids", [])
            choices[delta["index"]] = choice | delta | {"token_ids": tokens}
    return whole | {"choices": [choices[index] for index in sorted(choices)]}


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize(
    ("path", "given"),
    [
        (TEXT, {"prompt": [random_tokens(6, 150), random_tokens(7, 21)]}),
        (CHAT, {"messages": [{"role": "user", "content": "abcde" * 30}]}),
    ],
)
def test_each_choice_has_the_experts_of_its_prompt_and_its_answer(mixture, path, given, streams):
    body = given | {"model": "a", "n": 3, "seed": 1, "max_tokens": 3, "return_token_ids": True}
    body["return_routed_experts"] = True

    # From the second request on, the cache lets the other choices end before the first.
    for start in {}, {}, {"routed_experts_prompt_start": 21}, {"routed_experts_start_len": 7}:
        if streams:
            response = joined(events(mixture, path, body | start))
        else:
            response = json.loads(fetch(mixture, path, body | start)[1])

        assert len(response["choices"]) == (6 if path == TEXT else 3)
        for choice in response["choices"]:
            tokens = (choice if path == TEXT else response)["prompt_token_ids"] + choice[
                "token_ids"
            ]
            expected = alone(mixture, tokens[:-1], "a")[sum(start.values()) :]
            assert of_vllm(choice["routed_experts"]).dtype == np.uint8
            assert np.array_equal(of_vllm(choice["routed_experts"]), expected)
            assert choice["index"] > 0 or np.array_equal(of_sglang(response), expected)


def test_choices_share_their_prompt(mixture):
    body = {"prompt": random_tokens(8, 100), "n": 4, "max_tokens": 1, "return_routed_experts": True}
    before = metric(mixture, "polylora_cached_tokens_total")

    assert fetch(mixture, TEXT, body)[0] == 200
    assert metric(mixture, "polylora_cached_tokens_total") - before == 3 * 96


def test_vllms_flag_asks_for_every_request_that_does_not_decline(model, mixture):
    body = {"model": "a", "prompt": [5, 6, 7], "max_tokens": 1}

    with LocalWorker(model, HTTP, ADAPTER, "--enable-return-routed-experts") as worker:
        response = openai_client(worker).completions.create(**body)
        at_end = json.loads(fetch(worker, TEXT, body | {"routed_experts_prompt_start": 3})[1])
        declined = fetch(worker, TEXT, body | {"return_routed_experts": False})

    expected = alone(mixture, body["prompt"], "a")
    assert np.array_equal(of_vllm(response.choices[0].routed_experts), expected)
    assert "sglext" not in response.model_extra
    assert of_vllm(at_end["choices"][0]["routed_experts"]).shape == (0, *SHAPE)
    for status, text in declined, fetch(mixture, TEXT, body):
        assert (status, "routed_experts" in text) == (200, False)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"routed_experts_prompt_start": 4}, "position 4, but the prompt has only 3 tokens"),
        ({"routed_experts_prompt_start": -1}, "'routed_experts_prompt_start' is -1"),
        ({"routed_experts_prompt_start": 1, "routed_experts_start_len": 2}, "must be equal"),
        ({"routed_experts_start_len": 1, "return_routed_experts": None}, "'return_routed_experts'"),
        ({"return_routed_experts": "yes"}, "'return_routed_experts' is"),
    ],
)
def test_a_bad_request_is_refused(mixture, fields, words):
    body = {"prompt": [5, 6, 7], "return_routed_experts": True} | fields
    status, text = fetch(mixture, TEXT, body)

    assert (status, words in text) == (400, True), text


def test_the_experts_count_against_the_memory_for_requests(model):
    body = {"prompt": random_tokens(10, 1000), "n": 128, "max_tokens": 1}

    with LocalWorker(model, HTTP, "--kv-tokens=4096", "--request-memory=2") as worker:
        status, text = fetch(worker, TEXT, body | {"return_routed_experts": True})
        assert (status, "2 MiB" in text) == (400, True), text[:200]
        assert fetch(worker, TEXT, body)[0] == 200


def test_a_dense_model_refuses_by_name():
    reason = "no routed_experts to return: the model is not a mixture of experts"

    with start_fixture("llama", HTTP, adapters=[]) as worker:
        status, text = fetch(worker, TEXT, {"prompt": "a", "return_routed_experts": True})
        rows = [pb.Row(tokens=[5], routed_experts_start=0), pb.Row(sequence_id=1, tokens=[5])]
        asking, other = worker.client.step(rows).rows
        with refused(Code.FAILED_PRECONDITION, reason):
            list(worker.client.generate(prompt([5], routed_experts_start=0)))
    flags = "--enable-return-routed-experts", "--grpc=127.0.0.1:0"
    started = run_program("serve", f"--model={FIXTURES}/llama/model", *flags)

    assert (status, json.loads(text)["error"]["param"]) == (400, "return_routed_experts")
    assert (reason in asking.message, other.message) == (True, "")
    assert (started.returncode, reason in started.stderr) == (1, True)
    with pytest.raises(ValueError, match="routed_experts_start"):
        routed_experts_of(other)
