"""Blends: their lives, their digests and what is refused. The reference tests have PEFT's."""

import hashlib
import json
import shutil
import struct

import pytest

from polylora import pb
from support.calls import Code, generate, last_logits, load, prompt, refused, unload
from support.cuda import PROGRAMS
from support.files import inline, make_activated, make_variants
from support.golden import FIXTURES, Expected, golden_rows, relative_error, run_batch, start_fixture
from support.web import HTTP, fetch, metric

TOKENS = list(range(5, 45))
LOAD = "/v1/load_lora_adapter"


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_blend_keeps_its_bits_and_its_digest_whatever_becomes_of_its_parts(program):
    rows = list(golden_rows("heads-64").values())
    mixed = Expected("mix", TOKENS, rows[0].logits)

    with start_fixture("heads-64", program=program) as worker:
        a, b = worker.info().adapters
        mix = worker.client.blend_adapters("mix", {"a": 0.7, "b": -0.5})
        alone = run_batch(worker, [mixed])[0]
        assert run_batch(worker, [*rows, mixed])[-1].tobytes() == alone.tobytes()

        worker.client.blend_adapters("a", {"a": 2, "mix": 1}, replace=True, temporary=True)
        unload(worker, "b")
        cold = pb.Row(adapter_handle=mix.handle, tokens=mixed.prompt, cache_salt="cold")
        assert worker.client.step([cold], logits=True).logits.tobytes() == alone[0].tobytes()

    # Digests are equal in every release. If this fails, mend the code and not the test.
    parts = [bytes.fromhex(a.digest), struct.pack("<f", 0.7)]
    parts += [bytes.fromhex(b.digest), struct.pack("<f", -0.5)]
    assert mix.digest == hashlib.sha256(b"polylora blend 1\0" + b"".join(parts)).hexdigest()
    assert mix.max_rank == 16 + 3


def test_the_weights_add_up(worker, golden):
    load(worker, "inline", files=inline(FIXTURES / "llama/adapters/a"))
    whole = worker.client.blend_adapters("whole", {"a": 1.75, "inline": -0.75, "b": 0})
    none = worker.client.blend_adapters("none", {"whole": 1, "a": -1})
    zero = worker.client.blend_adapters("zero", {"a": 0})

    for blend, row in (whole, golden["a"]), (none, golden[""]), (zero, golden[""]):
        assert relative_error(last_logits(worker, row.prompt, blend.handle), row.logits[0]) < 1e-4


@pytest.mark.parametrize("program", PROGRAMS)
def test_parts_load_on_first_use_and_swap_in_after_eviction(program, tmp_path):
    """The budget holds the blend, which is pinned, but not its parts beside it."""
    make_variants(tmp_path, 4)
    with start_fixture("llama", f"--adapter-dir={tmp_path}", adapters=[], program=program) as roomy:
        expected = roomy.client.blend_adapters("mix", {"0": 0.5, "1": 0.5})
        logits = last_logits(roomy, TOKENS, expected.handle)

    budget = f"--adapter-memory={1.1 * expected.size_bytes / 2**20}"
    flags = HTTP, budget, f"--adapter-dir={tmp_path}"
    with start_fixture("llama", *flags, adapters=[], program=program) as worker:
        for name in "0123":
            load(worker, name, path=name)
        blend = [{"lora_name": name, "weight": 0.5} for name in "01"]
        status, text = fetch(worker, LOAD, {"lora_name": "mix", "blend": blend})

        assert (status, json.loads(text)["digest"]) == (200, expected.digest)
        assert metric(worker, "polylora_adapter_reloads_total") == 2
        assert (last_logits(worker, TOKENS, expected.handle) == logits).all()


def test_a_part_that_cannot_swap_in_fails_the_blend(shared_worker, tmp_path):
    make_variants(tmp_path, 2)
    budget = f"--adapter-memory={1.5 * shared_worker.info().adapters[0].size_bytes / 2**20}"

    with start_fixture("llama", budget, f"--adapter-dir={tmp_path}", adapters=[]) as worker:
        load(worker, "0", path="0")
        load(worker, "1", path="1")
        shutil.rmtree(tmp_path / "0")
        with refused(Code.UNAVAILABLE, "adapter '0'"):
            worker.client.blend_adapters("mix", {"0": 1})
        assert generate(worker, prompt([5], adapter="1", max_tokens=1))[0].tokens


def test_what_is_no_sum_is_refused_by_name(tmp_path):
    words = {
        "dora": "use_dora",
        "saved-head": "modules_to_save",
        "saved-block": "modules_to_save",
        "tokens": "trainable_token_indices",
        "judge": "alora_invocation_tokens",
    }
    judge = make_activated("untied/adapters/regex", tmp_path / "judge", [7])

    with start_fixture("untied", f"--adapter=judge={judge}") as worker:
        for name, word in words.items():
            with refused(Code.UNIMPLEMENTED, f"adapter '{name}'", word):
                worker.client.blend_adapters("mix", {"regex": 1, name: 1})
        assert "mix" not in worker.handles()


def test_bad_recipes(worker):
    load(worker, "wide", files=inline(FIXTURES / "llama/adapters/rank-256"))
    worker.client.blend_adapters("fits", {"wide": 1, "b": 1})

    with refused(Code.UNIMPLEMENTED, "adapter 'a'", "264", "256"):
        worker.client.blend_adapters("mix", {"wide": 1, "a": 1})
    with refused(Code.NOT_FOUND, "nothing"):
        worker.client.blend_adapters("mix", {"a": 1, "nothing": 1})
    with refused(Code.ALREADY_EXISTS, "replace"):
        worker.client.blend_adapters("fits", {"a": 1})
    for weights in (
        {},
        {"": 1},
        {"a": float("nan")},
        {"a": 3e38},
        dict.fromkeys(map(str, range(257)), 1),
    ):
        with refused(Code.INVALID_ARGUMENT):
            worker.client.blend_adapters("mix", weights)


def test_bad_recipes_over_http():
    with start_fixture("llama", HTTP, adapters="a") as worker:
        for fields, parameter in [
            ({"blend": []}, "blend"),
            ({"blend": {"a": 1}}, "blend"),
            ({"blend": ["a"]}, "blend[0]"),
            ({"blend": [{"lora_name": "a"}]}, "blend[0]"),
            ({"blend": [{"lora_name": "a", "weight": 1e300}]}, "blend[0]"),
            ({"blend": [{"lora_name": "a", "weight": 1}], "lora_path": "a"}, "lora_path"),
        ]:
            status, text = fetch(worker, LOAD, {"lora_name": "mix"} | fields)
            assert (status, json.loads(text)["error"]["param"]) == (400, parameter)
