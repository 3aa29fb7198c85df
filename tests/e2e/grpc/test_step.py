"""Step's contract: bad rows, owners, step numbers, pages and limits."""

import math
import time

import numpy as np
import pytest

from polylora import Client, logits_of, pb
from support.calls import Code, code_of, is_empty, last_logits, load, refused, unload, wait_until
from support.certificates import make_certificate, tls_flags
from support.files import ADAPTER_CONFIG, copy_fixture, edit_json
from support.golden import relative_error, start_fixture

LIVE = [5, 6, 7, 8, 9]

# What is wrong with a row that would otherwise rewind sequence 1 to position 3.
BAD_ROWS = {
    "unknown handle": ({"adapter_handle": 12345}, Code.NOT_FOUND, "12345"),
    "unknown handle on a restart": ({"adapter_handle": 9, "position": 0}, Code.NOT_FOUND, "handle"),
    "token outside": ({"tokens": [4, 331]}, Code.INVALID_ARGUMENT, "331"),
    "no tokens": ({"tokens": []}, Code.INVALID_ARGUMENT, "no tokens"),
    "wrong position": ({"position": 6}, Code.OUT_OF_RANGE, "position 6"),
    "largest position": ({"position": 2**32 - 1}, Code.OUT_OF_RANGE, "position"),
    "past the context": ({"tokens": [4] * 254}, Code.OUT_OF_RANGE, "context"),
    "changed adapter": ({"adapter_handle": 0}, Code.FAILED_PRECONDITION, "adapter"),
    "NaN temperature": ({"sampling": {"temperature": math.nan}}, Code.INVALID_ARGUMENT, "temper"),
    "negative temperature": ({"sampling": {"temperature": -1}}, Code.INVALID_ARGUMENT, "temper"),
    "top_p above one": ({"sampling": {"top_p": 1.5}}, Code.INVALID_ARGUMENT, "top_p"),
    "NaN min_p": ({"sampling": {"min_p": math.nan}}, Code.INVALID_ARGUMENT, "min_p"),
    "all-zero mask": ({"allowed_tokens": bytes(42)}, Code.INVALID_ARGUMENT, "allowed_tokens"),
    "mask of padding": ({"allowed_tokens": bytes(41) + b"\xf8"}, Code.INVALID_ARGUMENT, "mask"),
}


def codes(response):
    return [code_of(result.code) for result in response.rows]


def assert_continues(worker, handle):
    """Sequence 1 is as it was after LIVE."""
    row = pb.Row(sequence_id=1, adapter_handle=handle, position=len(LIVE), tokens=[10])
    logits = logits_of(worker.step([row], output="OUTPUT_LOGITS"))[0]
    assert logits.tobytes() == last_logits(worker, [*LIVE, 10], handle).tobytes()


@pytest.mark.parametrize("fault", BAD_ROWS)
def test_a_bad_row_fails_alone_and_changes_nothing(worker, golden, fault):
    change, code, word = BAD_ROWS[fault]
    a, b = worker.handles()["a"], worker.handles()["b"]
    free = worker.step([pb.Row(sequence_id=1, adapter_handle=a, tokens=LIVE)]).free_pages

    rows = [
        pb.Row(sequence_id=2, adapter_handle=b, tokens=golden["b"].prompt),
        pb.Row(**{"sequence_id": 1, "adapter_handle": a, "position": 3, "tokens": [4]} | change),
        pb.Row(sequence_id=3, tokens=golden[""].prompt),
    ]
    response = worker.step(rows, output="OUTPUT_LOGITS")
    logits = logits_of(response)

    assert codes(response) == [Code.OK, code, Code.OK]
    assert word in response.rows[1].message
    assert response.rows[1].length == len(LIVE)
    assert np.isnan(logits[1]).all()
    assert relative_error(logits[0], golden["b"].logits[0]) < 1e-4
    assert relative_error(logits[2], golden[""].logits[0]) < 1e-4
    assert worker.step(release=[2, 3]).free_pages == free
    assert_continues(worker, a)


def test_rows_that_share_an_id_all_fail(worker, golden):
    worker.step([pb.Row(sequence_id=1, tokens=LIVE)])
    rows = [pb.Row(sequence_id=number, tokens=golden[""].prompt) for number in (1, 2, 1)]
    response = worker.step(rows, output="OUTPUT_LOGITS")

    assert codes(response) == [Code.INVALID_ARGUMENT, Code.OK, Code.INVALID_ARGUMENT]
    assert "duplicate sequence id 1" in response.rows[0].message
    assert relative_error(logits_of(response)[1], golden[""].logits[0]) < 1e-4
    assert_continues(worker, 0)


def test_pages_go_in_request_order(golden):
    with start_fixture("llama", "--kv-tokens=96", adapters=[]) as worker:
        worker.step([pb.Row(sequence_id=1, tokens=LIVE)])
        rows = [
            pb.Row(sequence_id=2, tokens=golden[""].prompt),  # Three of the five free pages.
            pb.Row(sequence_id=3, tokens=[4] * 33),
            pb.Row(sequence_id=1, tokens=[4] * 64),
            pb.Row(sequence_id=4, tokens=[4] * 32),
        ]
        response = worker.step(rows, output="OUTPUT_LOGITS")

        full = Code.RESOURCE_EXHAUSTED
        assert codes(response) == [Code.OK, full, full, Code.OK]
        assert "pages" in response.rows[1].message
        assert [row.length for row in response.rows] == [34, 0, len(LIVE), 32]
        assert relative_error(logits_of(response)[0], golden[""].logits[0]) < 1e-4
        assert (response.free_pages, worker.info().live_sequences) == (0, 3)

        # A retry needs no new page, and a rewind gives some back.
        assert codes(worker.step(rows[3:])) == [Code.OK]
        assert worker.step([pb.Row(sequence_id=2, position=3, tokens=[4])]).free_pages == 2
        assert_continues(worker, 0)

        worker.step(release=[1, 2, 4, 99])
        assert is_empty(worker)


def test_overflowing_activations_fail_only_their_row(worker, golden, scratch):
    edit_json(copy_fixture("llama/adapters/a", scratch) / ADAPTER_CONFIG, lora_alpha=1e30)
    handle = load(worker, "huge", path=str(scratch)).handle
    rows = [
        pb.Row(sequence_id=1, adapter_handle=handle, tokens=[4] * 40),
        pb.Row(sequence_id=2, tokens=golden[""].prompt),
    ]
    response = worker.step(rows, output="OUTPUT_LOGITS")

    assert codes(response) == [Code.INTERNAL, Code.OK]
    assert "not finite" in response.rows[0].message
    assert worker.info().live_sequences == 1
    assert relative_error(logits_of(response)[1], golden[""].logits[0]) < 1e-4
    # This row gets the pages that were left full of NaN.
    assert relative_error(last_logits(worker, golden[""].prompt), golden[""].logits[0]) < 1e-4


def test_owners_have_their_own_ids(worker):
    worker.step([pb.Row(sequence_id=1, tokens=LIVE)])
    other = worker.step([pb.Row(sequence_id=1, tokens=[20, 21])], owner="other")
    assert other.rows[0].length == 2
    assert worker.info().live_sequences == 2

    worker.step(release_all=True, owner="other")
    assert worker.info().live_sequences == 1
    assert_continues(worker, 0)


def test_connections_without_an_owner_have_their_own_sequences_until_they_close(worker):
    def step(client, position, tokens):
        rows = [pb.Row(sequence_id=1, position=position, tokens=tokens)]
        return logits_of(client.stub.Step(pb.StepRequest(rows=rows, output="OUTPUT_LOGITS")))[0]

    with Client(worker.address) as first, Client(worker.address) as second:
        step(first, 0, [5, 6, 7])
        step(second, 0, [9, 9, 9])
        worker.stub.Step(pb.StepRequest(release_all=True))

        assert np.array_equal(step(first, 3, [8]), last_logits(worker, [5, 6, 7, 8]))
        assert worker.info().live_sequences == 2
    wait_until(lambda: is_empty(worker))


def test_a_python_client_keeps_its_own_sequences_across_connections():
    with start_fixture("llama", "--grpc-connection-age=0.1", adapters=[]) as worker:
        with Client(worker.address) as first, Client(worker.address) as second:
            first.step([pb.Row(sequence_id=1, tokens=[5, 6, 7])])
            second.step([pb.Row(sequence_id=1, tokens=[9, 9, 9])])
            time.sleep(0.3)

            with first.step_stream() as stream:
                step = stream.step([pb.Row(sequence_id=1, position=3, tokens=[8])], logits=True)
            assert np.array_equal(step.logits[0], last_logits(worker, [5, 6, 7, 8]))
        assert is_empty(worker)


def test_callers_with_different_certificates_share_no_pages(tmp_path):
    authority = make_certificate(tmp_path, "authority")
    own, first, second = (make_certificate(tmp_path, name, authority) for name in "xyz")
    flags = *tls_flags(own), f"--tls-client-ca={authority.certificate}"
    rows = [pb.Row(tokens=range(5, 45))]

    with (
        start_fixture("llama", *flags, adapters=[], tls=first) as worker,
        Client(worker.address, tls=first) as same,
        Client(worker.address, tls=second) as other,
    ):
        hits = [each.step(rows).rows[0].cached_tokens for each in (worker.client, other, same)]
    assert hits == [0, 0, 32]


def test_a_late_duplicate_is_refused_and_an_equal_one_runs_again(worker):
    first = [pb.Row(sequence_id=1, tokens=LIVE)]
    second = [pb.Row(sequence_id=1, position=5, tokens=[3], sampling={"temperature": 1, "seed": 1})]
    worker.step(first, owner="numbered", step_number=7)
    response = worker.step(second, owner="numbered", step_number=8)

    with refused(Code.ABORTED, "7", "8"):
        worker.step(first, owner="numbered", step_number=7, release_all=True)
    assert worker.step(second, owner="numbered", step_number=8) == response
    assert response.step_number == 8
    assert worker.step(owner="another", step_number=1).forward_passes == 0

    worker.step(release_all=True, owner="numbered")
    with refused(Code.ABORTED):
        worker.step(first, owner="numbered", step_number=7)


def test_a_refused_step_changes_nothing(worker):
    info = worker.info()
    worker.step([pb.Row(sequence_id=1, tokens=LIVE)], epoch=info.epoch)
    many_rows = [pb.Row(sequence_id=index, tokens=[4]) for index in range(info.max_step_rows + 1)]

    with refused(Code.FAILED_PRECONDITION, "epoch"):
        worker.step(release_all=True, epoch=info.epoch ^ 2)
    with refused(Code.RESOURCE_EXHAUSTED, "rows"):
        worker.step(many_rows, release_all=True)
    with refused(Code.RESOURCE_EXHAUSTED, "tokens"):
        worker.step([pb.Row(tokens=[4] * (info.max_step_tokens + 1))], release_all=True)
    with refused(Code.INVALID_ARGUMENT, "output"):
        worker.step(release_all=True, output=7)
    with refused(Code.INVALID_ARGUMENT, "owner"):
        worker.step(release_all=True, owner="\0other")
    assert_continues(worker, 0)


def test_the_largest_step_runs(worker):
    info = worker.info()
    tokens = [4] * (info.max_step_tokens // info.max_step_rows)
    rows = [pb.Row(sequence_id=index, tokens=tokens) for index in range(info.max_step_rows)]
    logits = logits_of(worker.step(rows, output="OUTPUT_LOGITS"))

    assert info.max_step_rows >= 64
    assert info.max_step_tokens >= 2048
    assert (logits == last_logits(worker, tokens)).all()


def test_a_live_sequence_keeps_its_adapter_after_unload(worker, scratch):
    handle = load(worker, "c", path=str(copy_fixture("llama/adapters/half", scratch))).handle
    expected = last_logits(worker, [*LIVE, 10], handle)
    worker.step([pb.Row(sequence_id=1, adapter_handle=handle, tokens=LIVE)])
    unload(worker, "c")

    rows = [
        pb.Row(sequence_id=1, adapter_handle=handle, position=5, tokens=[10]),
        pb.Row(sequence_id=2, adapter_handle=handle, tokens=LIVE),
    ]
    response = worker.step(rows, output="OUTPUT_LOGITS")
    assert codes(response) == [Code.OK, Code.NOT_FOUND]
    assert logits_of(response)[0].tobytes() == expected.tobytes()

    restart = pb.Row(sequence_id=1, adapter_handle=handle, tokens=LIVE)
    assert codes(worker.step([restart])) == [Code.OK]
    assert codes(worker.step([restart], release=[1])) == [Code.NOT_FOUND]


def test_a_stream_answers_in_order_and_its_sequences_outlive_it(worker):
    requests = [
        pb.StepRequest(
            rows=[pb.Row(sequence_id=1, position=index, tokens=[token])], owner=worker.client.owner
        )
        for index, token in enumerate(LIVE)
    ]
    responses = list(worker.stub.StepStream(iter(requests)))

    assert [response.rows[0].length for response in responses] == [1, 2, 3, 4, 5]
    assert not responses[0].HasField("logits")
    assert_continues(worker, 0)


def test_idle_sequences_expire():
    with start_fixture("llama", "--sequence-ttl=0.2", adapters=[]) as worker:
        assert worker.step([pb.Row(tokens=LIVE)]).rows[0].length == len(LIVE)
        worker.wait_for_log("released 1 sequences")
        wait_until(lambda: is_empty(worker))


def test_token_and_logprob_follow_the_logits_and_the_mask(worker, golden):
    logits = golden[""].logits[0].astype(np.float64)
    logprobs = logits - np.log(np.exp(logits).sum())
    rare = int(logits.argmin())
    mask = (1 << rare).to_bytes(42, "little")
    rows = [
        pb.Row(sequence_id=1, tokens=golden[""].prompt),
        pb.Row(sequence_id=2, tokens=golden[""].prompt, allowed_tokens=mask),
        pb.Row(tokens=golden[""].prompt, allowed_tokens=mask, sampling={"temperature": 3}),
    ]

    for result, token in zip(worker.step(rows).rows, [logits.argmax(), rare, rare], strict=True):
        assert result.token == token
        assert result.logprob == pytest.approx(logprobs[token], abs=1e-3)


def test_seeds_repeat_and_their_absence_does_not(worker):
    def draw(sampling_of):
        rows = [pb.Row(sequence_id=n, tokens=LIVE, sampling=sampling_of(n)) for n in range(32)]
        return [result.token for result in worker.step(rows).rows]

    seeded = draw(lambda row: {"temperature": 2, "seed": row // 2})
    assert seeded == draw(lambda row: {"temperature": 2, "seed": row // 2})
    assert seeded[::2] == seeded[1::2]
    assert len(set(seeded)) > 4
    assert draw(lambda _: {"temperature": 2}) != draw(lambda _: {"temperature": 2})
