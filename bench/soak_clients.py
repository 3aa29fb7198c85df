"""The soak's ordinary clients, whose answers must all be right."""

import asyncio
import json
import random
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

import grpc

from local_worker import LocalWorker
from polylora import pb, services

ADAPTERS = 40
ANSWER_TOKENS = 48
CHANNELS = 16
UNLIMITED = [("grpc.max_send_message_length", -1), ("grpc.max_receive_message_length", -1)]

Act = Callable[[], Awaitable[None]]
Code = grpc.StatusCode
generator = random.Random(0)


@dataclass
class Job:
    prompt: pb.Prompt
    text: str  # What it gives alone.
    tokens: list[int]


def solve_alone(worker: LocalWorker, number: int) -> Job:
    """Many begin alike, so that the prefix cache takes part."""
    tokens = [7 + number % 3] * generator.randrange(88) + generator.choices(range(3, 300), k=20)
    prompt = pb.Prompt(
        tokens=pb.TokenIds(ids=tokens),
        adapter=str(number % ADAPTERS),
        sampling=pb.Sampling(temperature=number % 3, seed=number),
        max_tokens=ANSWER_TOKENS,
        ignore_eos=True,
        priority=number % 4,
    )
    pieces = list(worker.client.generate(prompt))
    answer = [token for piece in pieces for token in piece.tokens]
    return Job(prompt, "".join(piece.text for piece in pieces), answer)


def http_body(prompt: pb.Prompt) -> bytes:
    fields = {"model": prompt.adapter, "prompt": list(prompt.tokens.ids), "stream": True}
    fields |= {"temperature": prompt.sampling.temperature, "seed": prompt.sampling.seed}
    fields |= {"max_tokens": prompt.max_tokens, "ignore_eos": True, "priority": prompt.priority}
    return json.dumps(fields).encode()


@dataclass
class Clients:
    """Outcomes are counted by name, and a name in capitals fails the soak."""

    worker: LocalWorker
    jobs: list[Job]
    has_fair_queue: bool = False  # These clients are too few to fill their adapters' shares.
    patience: float | None = None  # The most seconds that a stream may take.
    counts: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        options = [*UNLIMITED, ("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self.channels = [
            grpc.aio.insecure_channel(self.worker.address, options) for _ in range(CHANNELS)
        ]
        self.stubs = [services.WorkerStub(channel) for channel in self.channels]

    async def behave(self, manner: str) -> bool:
        """After each piece. False if the client vanishes now."""
        if manner == "slow":
            await asyncio.sleep(0.2)
        if manner == "vanishing" and generator.random() < 0.3:
            self.counts["vanished"] += 1
            return False
        return True

    async def note_refusal(self, cause: str) -> None:
        self.counts[cause] += 1
        await asyncio.sleep(1)

    def refusal(self, reason: str) -> str:
        return "CROWDED OUT" if self.has_fair_queue and "queue is full" in reason else "refused"

    async def stream_over_grpc(self, manner: str) -> None:
        job = generator.choice(self.jobs)
        call = generator.choice(self.stubs).Generate(pb.GenerateRequest(prompts=[job.prompt]))
        tokens: list[int] = []

        try:
            async for piece in call:
                tokens += piece.tokens
                if not await self.behave(manner):
                    return
            self.counts["right" if tokens == job.tokens else "WRONG"] += 1
        except grpc.aio.AioRpcError as error:
            is_full = error.code() == Code.RESOURCE_EXHAUSTED
            cause = self.refusal(error.details()) if is_full else f"FAILED {error.code().name}"
            await self.note_refusal(cause)
        finally:
            call.cancel()

    async def send(
        self, method: str, path: str, body: bytes = b"", size: int | None = None
    ) -> tuple[int, asyncio.StreamReader, asyncio.StreamWriter]:
        """By HTTP/1.0, whose streams are not chunked. Gives the status too."""
        host, _, port = self.worker.url.removeprefix("http://").rpartition(":")
        reader, writer = await asyncio.open_connection(host, port)

        try:
            head = f"{method} {path} HTTP/1.0\r\nContent-Length: {size or len(body)}\r\n\r\n"
            writer.write(head.encode() + body)
            return int((await reader.readuntil(b"\r\n\r\n")).split()[1]), reader, writer
        except BaseException:
            writer.transport.abort()
            raise

    async def stream_over_http(self, manner: str) -> None:
        job = generator.choice(self.jobs)
        status, reader, writer = await self.send("POST", "/v1/completions", http_body(job.prompt))
        text = ""

        try:
            if status == 429:
                return await self.note_refusal(self.refusal((await reader.read()).decode()))
            if status != 200:
                return await self.note_refusal(f"FAILED {status}")
            while (event := await reader.readuntil(b"\n\n")) != b"data: [DONE]\n\n":
                text += json.loads(event.removeprefix(b"data: "))["choices"][0]["text"]
                if not await self.behave(manner):
                    return None
            self.counts["right" if text == job.text else "WRONG"] += 1
        finally:
            writer.transport.abort()

    async def probe(self) -> None:
        for path in "/health", "/metrics":
            status, reader, writer = await self.send("GET", path)
            await reader.read()
            writer.close()
            self.counts["probes" if status == 200 else f"FAILED {path}"] += 1
        await asyncio.sleep(0.5)

    async def repeat(self, act: Act) -> None:
        await asyncio.sleep(generator.random() * 5)

        # An act that ends just as it is cancelled may swallow the cancellation.
        while (task := asyncio.current_task()) and not task.cancelling():
            try:
                await act()
            except (OSError, EOFError, KeyError) as error:
                await self.note_refusal(f"FAILED {type(error).__name__} in {act}")

    def stream(self, number: int) -> Act:
        transport = self.stream_over_grpc if number % 2 else self.stream_over_http
        manner = {0: "slow", 1: "vanishing"}.get(number // 2 % 5, "ordinary")
        return lambda: asyncio.wait_for(transport(manner), self.patience)
