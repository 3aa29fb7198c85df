"""The Python client."""

import numpy as np

from polylora import pb
from support.calls import Code, is_empty, refused, wait_until
from support.files import copy_fixture
from support.golden import relative_error


def test_adapters_and_logits(worker, golden, scratch):
    client = worker.client
    copy_fixture("llama/adapters/a", scratch)
    (scratch / "chat_template.jinja").write_text("{{ messages[0].content }}!")
    handle = client.upload_adapter("sent", scratch).handle
    assert client.load_adapter("read", scratch.name).handle == handle

    rows = [pb.Row(adapter_handle=handle, tokens=golden["a"].tokens), pb.Row(sequence_id=1)]
    step = client.step(rows, logits=True)
    assert (step.logits.shape, step.logits.dtype) == ((2, client.info().vocab_size), np.float32)
    assert relative_error(step.logits[0], golden["a"].logits[-1]) < 1e-4
    assert np.isnan(step.logits[1]).all()
    assert client.step(release=[0]).free_pages == client.info().total_pages

    chat = pb.Chat(messages=[pb.ChatMessage(role="user", content="Hi")])
    assert client.tokenize_chat(chat, "sent") == client.tokenize("Hi!", special_tokens=False)
    client.unload_adapter("sent")
    assert "sent" not in worker.handles()


def test_generating_and_leaving_early(worker, golden):
    row = golden["b"]
    prompt = pb.Prompt(tokens=pb.TokenIds(ids=row.tokens), adapter="b", ignore_eos=True)
    answers = worker.client.generate(prompt)
    tokens = []

    while len(tokens) < len(row.greedy):
        tokens += next(answers).tokens
    answers.close()

    assert tokens[: len(row.greedy)] == row.greedy
    assert worker.client.detokenize(worker.client.tokenize("Grüße")) == "Grüße"
    wait_until(lambda: is_empty(worker))


def test_a_stream_of_steps(worker, golden):
    row = golden["a"]
    sent = pb.Row(adapter_handle=worker.handles()["a"], tokens=row.tokens)

    with worker.client.step_stream() as stream:
        for token in row.greedy:
            [result] = stream.step([sent]).rows
            assert result.token == token
            sent.position, sent.tokens[:] = result.length, [token]

        assert stream.step([sent], logits=True).logits.shape == (1, 331)
        with refused(Code.FAILED_PRECONDITION, "epoch"):
            stream.step(epoch=2)
        with refused(Code.FAILED_PRECONDITION, "epoch"):
            stream.step()
    assert worker.info().live_sequences == 1
