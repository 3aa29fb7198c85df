"""Clients that ask for logits, and read them late or never."""

import time

import pytest

from polylora import pb
from support import frames
from support.calls import Code, refused, wait_until
from support.golden import start_fixture
from support.web import HTTP, metric

OUTPUTS = 8192  # Their logits take 10 MiB, which is more than the sockets hold.
ROWS = [pb.Row(sequence_id=n, tokens=[4] * 4, output_count=4) for n in range(OUTPUTS // 4)]
REQUEST = pb.StepRequest(rows=ROWS, output="OUTPUT_LOGITS")


def start(mebibytes):
    limits = [f"--max-step-{name}={OUTPUTS}" for name in ("outputs", "tokens")]
    limits += [f"--max-step-rows={len(ROWS)}", f"--request-memory={mebibytes}"]
    return start_fixture("llama", HTTP, *limits, adapters=[], kv_tokens=2 * 16 * len(ROWS))


def used(worker):
    return metric(worker, "polylora_budget_used", resource="request_bytes")


def send_and_stall(worker, connection, method, window):
    message = REQUEST.SerializeToString()
    data = frames.prefix(len(message)) + message
    pieces = (data[start : start + 2**14] for start in range(0, len(data), 2**14))

    connection.sendall(frames.greeting(window) + frames.opening(1, method))
    connection.sendall(b"".join(frames.frame(frames.DATA, 0, 1, piece) for piece in pieces))
    wait_until(lambda: worker.info().live_sequences == len(ROWS) and used(worker) > 2**23)


@pytest.mark.parametrize(
    ("method", "window"), [("StepStream", 100), ("Step", 100), ("StepStream", 2**30)]
)
def test_an_unread_reply_gives_its_memory_to_others(method, window):
    """A small window stalls the call alone, and a large one the connection's socket."""
    with start(18) as worker, frames.open_socket(worker.address) as stalled:
        send_and_stall(worker, stalled, method, window)
        with refused(Code.RESOURCE_EXHAUSTED, "try again"):
            worker.stub.Step(REQUEST)

        wait_until(lambda: worker.stub.Step.future(REQUEST).code() == Code.OK)
        wait_until(lambda: used(worker) == 0)
        worker.wait_for_log("does not read its reply")


def test_a_reply_waits_while_nobody_needs_its_memory():
    with start(256) as worker, frames.open_socket(worker.address) as late:
        send_and_stall(worker, late, "Step", 100)
        time.sleep(3.5)
        late.sendall(frames.frame(frames.WINDOW_UPDATE, 0, 1, (2**30).to_bytes(4)))

        [message], _ = frames.read_to_end(late, 1)
        assert pb.StepResponse.FromString(message).logits.rows == OUTPUTS
