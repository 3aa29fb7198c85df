"""What the soak's other callers do to a worker, beside its ordinary clients."""

import asyncio
import json
from collections import Counter
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import grpc

from host import prompt_of
from polylora import pb
from soak_clients import ADAPTERS, Clients, Code, generator

# No ordinary client uses these adapters.
GREEDY, RIVAL = "100", "101"
ROWS = 128
HOLD_SECONDS = 5
PATIENCE_SECONDS = 120  # What takes longer has hung.
REFUSALS = 400, 413, 429


async def churn_adapters(clients: Clients) -> None:
    """One that is in use is replaced by itself, and a spare name comes and goes."""
    stub = generator.choice(clients.stubs)
    name, spare = str(generator.randrange(ADAPTERS)), str(generator.randrange(ADAPTERS, 200))

    with suppress(grpc.aio.AioRpcError):
        await stub.LoadAdapter(pb.LoadAdapterRequest(name=name, path=name, replace=True))
        await stub.LoadAdapter(pb.LoadAdapterRequest(name="spare", path=spare, replace=True))
        await stub.UnloadAdapter(pb.UnloadAdapterRequest(name="spare"))
        clients.counts["adapter changes"] += 3
    await asyncio.sleep(0.05)


async def send_too_much_over_http(clients: Clients) -> None:
    body, size = generator.choice(
        [
            (json.dumps({"prompt": "word " * 3_000_000}).encode(), None),
            (b'{"prompt": "a", "metadata": [' + b"{}," * 5_000_000 + b"{}]}", None),
            (b"{", 5_000_000_000),
        ]
    )
    status, _, writer = await clients.send("POST", "/v1/completions", body, size)
    writer.transport.abort()
    await clients.note_refusal("oversize" if status in (400, 413, 429) else f"FAILED {status}")


async def send_too_much_over_grpc(clients: Clients) -> None:
    stub = generator.choice(clients.stubs)
    files = pb.AdapterFiles(safetensors=bytes(60_000_000))

    try:
        if generator.random() < 0.5:
            await stub.LoadAdapter(pb.LoadAdapterRequest(name="junk", files=files))
        else:
            await stub.Generate(
                pb.GenerateRequest(prompts=[pb.Prompt(text="word " * 3_000_000)])
            ).read()
        clients.counts["FAILED to refuse"] += 1
    except grpc.aio.AioRpcError:
        await clients.note_refusal("oversize")


@asynccontextmanager
async def generating(clients: Clients, prompts: Sequence[pb.Prompt]) -> AsyncIterator[Any]:
    """Gives a call that has begun to answer, and cancels it at the end."""
    call = generator.choice(clients.stubs).Generate(pb.GenerateRequest(prompts=prompts))
    try:
        await call.read()
        yield call
    finally:
        call.cancel()


async def post_and_hang_up(clients: Clients, path: str, body: bytes) -> None:
    with suppress(TimeoutError, ConnectionError):  # A refusal may come as a reset.
        async with asyncio.timeout(HOLD_SECONDS):
            status, reader, writer = await clients.send("POST", path, body)
            try:
                clients.counts[f"FAILED {status}"] += status not in (200, *REFUSALS)
                await reader.read()
            finally:
                writer.transport.abort()


def completion(**fields: object) -> bytes:
    return json.dumps({"model": GREEDY, "stream": True, "ignore_eos": True} | fields).encode()


async def queue_long_prompts(clients: Clients) -> None:
    """No two of them fit the pool together."""
    prompts = [prompt_of([3 + n] * 34_000, 8, GREEDY if n < 30 else RIVAL) for n in range(31)]
    call = generator.choice(clients.stubs).Generate(pb.GenerateRequest(prompts=prompts))
    try:
        await asyncio.sleep(2 * HOLD_SECONDS)
    finally:
        call.cancel()


async def abandon_costly_masks(clients: Clients) -> None:
    rules = {"regex": ".{0,2000}"}
    body = completion(prompt=[[5]] * 8, n=128, max_tokens=2000, structured_outputs=rules)
    await post_and_hang_up(clients, "/v1/completions", body)


async def ask_for_many_choices(clients: Clients) -> None:
    body = completion(prompt=[10_000] * 60_000, n=128)
    await asyncio.gather(*(post_and_hang_up(clients, "/v1/completions", body) for _ in range(40)))


async def send_large_texts(clients: Clients) -> None:
    text = "word " * 3_000_000
    truncated = completion(prompt=text, truncate_prompt_tokens=100)
    await asyncio.gather(
        post_and_hang_up(clients, "/v1/responses", json.dumps({"input": text}).encode()),
        *(post_and_hang_up(clients, "/v1/completions", truncated) for _ in range(8)),
    )


async def leave_logits_unread(clients: Clients) -> None:
    rows = [pb.Row(tokens=[5] * 256, output_count=256)]
    calls = [
        stub.StepStream([pb.StepRequest(rows=rows, output="OUTPUT_LOGITS", owner=f"deaf {n}")] * 4)
        for n, stub in enumerate(clients.stubs[:4])
    ]
    try:
        await asyncio.sleep(HOLD_SECONDS)
    finally:
        for call in calls:
            call.cancel()


async def read_logprobs_late(clients: Clients) -> None:
    body = completion(prompt=[5], n=48, max_tokens=250, logprobs=20)
    status, reader, writer = await clients.send("POST", "/v1/completions", body)

    try:
        await asyncio.sleep(2 * HOLD_SECONDS)
        events = await reader.read()
        is_whole = events.endswith(b"data: [DONE]\n\n") and b'data: {"error"' not in events
        clients.counts["FAILED a slow reader"] += status != 429 and not is_whole
    finally:
        writer.transport.abort()


async def compete_for_rows(clients: Clients) -> None:
    """Every answer of the first call must go on while the second has half of the rows."""
    counts: Counter[int] = Counter()

    async with (
        asyncio.timeout(PATIENCE_SECONDS),
        generating(clients, [prompt_of([5], adapter=GREEDY)] * ROWS) as first,
        generating(clients, [prompt_of([5], adapter=RIVAL)] * ROWS),
    ):
        while min(counts.values(), default=0) < 20:
            piece = await first.read()
            counts[piece.index] += len(piece.tokens)


async def fill_the_queue(clients: Clients) -> None:
    """It adds prompts until it is refused."""
    async with generating(clients, [prompt_of([5], adapter=GREEDY)] * 1924):
        body = completion(prompt=[5], n=4, max_tokens=20_000)
        await asyncio.gather(
            *(post_and_hang_up(clients, "/v1/completions", body) for _ in range(40))
        )


async def fill_the_pool_and_die(clients: Clients) -> None:
    stub, owner = generator.choice(clients.stubs), f"dead {generator.random()}"

    for first in range(0, 2**20, 16):
        rows = [
            pb.Row(sequence_id=n, tokens=generator.choices(range(3, 300), k=128), no_output=True)
            for n in range(first, first + 16)
        ]
        if (await stub.Step(pb.StepRequest(rows=rows, owner=owner))).rows[-1].code:
            break

    async with (
        asyncio.timeout(PATIENCE_SECONDS),
        generating(clients, [prompt_of([5] * 1000, 1, RIVAL)]),
    ):
        pass


HEAVY_LOADS = [
    queue_long_prompts,
    abandon_costly_masks,
    ask_for_many_choices,
    send_large_texts,
    leave_logits_unread,
    read_logprobs_late,
    compete_for_rows,
    fill_the_queue,
    fill_the_pool_and_die,
]


async def run_heavy_loads(clients: Clients) -> None:
    """One after another, so that each has the worker's budgets to itself."""
    for load in HEAVY_LOADS:
        try:
            await load(clients)
            clients.counts[load.__name__] += 1
        except grpc.aio.AioRpcError as error:
            is_full = error.code() == Code.RESOURCE_EXHAUSTED
            clients.counts[f"{'refused' if is_full else 'FAILED'} {load.__name__}"] += 1
        except TimeoutError:
            clients.counts[f"HUNG {load.__name__}"] += 1
        await asyncio.sleep(1)
