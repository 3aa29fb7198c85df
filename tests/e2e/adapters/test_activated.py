"""Activated LoRA: its cache, its bits and its rules. The reference tests compare it with PEFT."""

import hashlib
import random
import struct

import numpy as np
import pytest
from safetensors.numpy import save

from polylora import activation_of, pb
from support.calls import (
    Code,
    all_logits,
    assert_refusal,
    code_of,
    generate,
    inspect,
    last_logits,
    load,
    prompt,
)
from support.cuda import PROGRAMS
from support.files import inline, make_activated
from support.golden import FIXTURES, start_fixture

TEXT = random.Random(1).choices(range(10, 100), k=70)
INVOCATION = [7, 8, 9]
ASKED = TEXT + INVOCATION + TEXT[:20]


def load_judge(worker, folder, name="judge", source="llama/adapters/a", invocation=INVOCATION):
    return load(worker, name, files=inline(make_activated(source, folder / name, invocation)))


def logprobs_of(answer):
    return [(each.token, each.logprob) for each in answer.logprobs]


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_same_bits_in_any_batch_chunking_and_cache_state(program, tmp_path):
    def ask(tokens, adapter, **fields):
        return prompt(tokens, adapter=adapter, max_tokens=3, ignore_eos=True, logprobs=0, **fields)

    asks = [(ASKED, "x"), (ASKED, "y"), (ASKED, ""), (ASKED, "a"), (ASKED + INVOCATION, "x")]

    with start_fixture("heads-64", "--prefill-tokens=40", program=program) as worker:
        judge = load_judge(worker, tmp_path, "x", "heads-64/adapters/a")
        load_judge(worker, tmp_path, "y", "heads-64/adapters/b")
        alone = [generate(worker, ask(*each, cache_salt=str(each)))[0] for each in asks]
        together = generate(worker, *(ask(*each) for each in asks))
        again = generate(worker, *(ask(*each) for each in asks))

        # In chunks that end before the invocation, in it and after it; then a rewind across it.
        row = {"adapter_handle": judge.handle, "activation": activation_of(judge, ASKED)}
        for start, end in (0, 50), (50, 71), (71, 80), (60, len(ASKED)):
            chunk = pb.Row(position=start, tokens=ASKED[start:end], cache_salt="step", **row)
            [stepped] = worker.step([chunk]).rows

    assert len({tuple(logprobs_of(answer)) for answer in alone}) == len(asks)
    assert list(map(logprobs_of, together)) == list(map(logprobs_of, alone))
    assert list(map(logprobs_of, again)) == list(map(logprobs_of, alone))
    assert (stepped.token, stepped.logprob) == logprobs_of(alone[0])[0]

    assert [answer.last.cached_tokens for answer in alone] == [0] * 5
    assert [answer.last.cached_tokens for answer in together][:4] == [0, 64, 64, 0]
    assert [answer.last.cached_tokens for answer in again] == [80] * 5


def test_it_is_the_base_model_before_its_invocation_and_the_adapter_from_there(worker, tmp_path):
    judge = load_judge(worker, tmp_path)

    def logits(activation):
        row = pb.Row(
            adapter_handle=judge.handle, tokens=ASKED, output_count=93, activation=activation
        )
        return worker.client.step([row], logits=True).logits

    base = all_logits(worker, ASKED)
    assert list(judge.invocation_tokens) == INVOCATION
    assert (logits(70) == base).all(axis=1).tolist() == [True] * 70 + [False] * 23
    assert (logits(activation_of(judge, TEXT)) == base).all()
    assert (logits(0)[-1] == last_logits(worker, ASKED, worker.handles()["a"])).all()


def test_the_invocation_is_sought_in_what_truncation_leaves_and_not_in_the_answer(worker, tmp_path):
    fields = {"max_tokens": 6, "ignore_eos": True, "logprobs": 0}
    [base] = generate(worker, prompt(TEXT[:20], **fields))
    load_judge(worker, tmp_path)
    load_judge(worker, tmp_path, "echo", invocation=base.tokens[:2])

    answers = generate(
        worker,
        prompt(ASKED, adapter="judge", truncate_prompt_tokens=20, **fields),
        prompt(TEXT[:20], adapter="echo", **fields),
    )
    assert list(map(logprobs_of, answers)) == [logprobs_of(base)] * 2


def test_a_step_must_state_the_activation_and_keep_to_it(worker, tmp_path):
    handle = load_judge(worker, tmp_path).handle

    def code_for(**fields):
        [result] = worker.step([pb.Row(tokens=[5, 6], **fields)]).rows
        assert result.code == 0 or "'activation'" in result.message
        return code_of(result.code)

    assert code_for(adapter_handle=handle) == Code.INVALID_ARGUMENT
    assert code_for(adapter_handle=worker.handles()["a"], activation=1) == Code.INVALID_ARGUMENT
    assert code_for(adapter_handle=handle, activation=1) == Code.OK
    assert code_for(adapter_handle=handle, position=2) == Code.OK
    assert code_for(adapter_handle=handle, position=2, activation=2) == Code.FAILED_PRECONDITION


@pytest.mark.parametrize("adapter", ["dora", "embedding", "saved-head", "saved-block", "tokens"])
def test_what_would_change_earlier_tokens_is_refused(adapter, tmp_path):
    folder = make_activated(f"untied/adapters/{adapter}", tmp_path / "judge", INVOCATION)
    report = inspect(folder, "--model", FIXTURES / "untied/model")

    assert_refusal(report, Code.UNIMPLEMENTED, "'alora_invocation_tokens' cannot go with tensor")


def test_inspect_gives_the_invocation(tmp_path):
    report = inspect(make_activated("llama/adapters/a", tmp_path / "judge", [7, 7]))

    assert (report["invocation_tokens"], report["features"]) == ([7, 7], ["lora", "activated"])


def test_the_invocation_ends_the_digest(worker):
    """Digests are equal in every release. If this fails, mend the code and not the test."""
    module = "model.layers.0.self_attn.k_proj"
    tensors = {f"{module}.lora_A.weight": (1, 48), f"{module}.lora_B.weight": (40, 1)}
    digest = hashlib.sha256(b"polylora adapter 1\0")

    for name, shape in tensors.items():
        digest.update(name.encode() + b"\0f32\0" + struct.pack("<QQ", *shape))
        digest.update(np.ones(shape, "<f4").tobytes())
    digest.update(struct.pack("<f", 8) + b"alora_invocation_tokens\0" + struct.pack("<II", 7, 300))

    config = f'''{{"peft_type": "LORA", "r": 1, "target_modules": ["{module}"],
        "alora_invocation_tokens": [7, 300]}}'''
    weights = {f"base_model.model.{name}": np.ones(shape, "f") for name, shape in tensors.items()}
    files = pb.AdapterFiles(config_json=config.encode(), safetensors=save(weights))
    assert load(worker, "judge", files=files).digest == digest.hexdigest()
