"""Every kind of pressure at once, for minutes. docs/pressure.md says what must hold."""

import argparse
import asyncio
import json
import random
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import grpc

from host import TINY
from load import write_variants
from local_worker import LocalWorker
from polylora import pb, services
from workbench import MEGABYTE, conclude

ADAPTERS = 40
RESIDENT = 12
JOBS = 400
ANSWER_TOKENS = 48
CHANNELS = 16
ROWS = 128
TOKENS_PER_ROW = 112  # On average, with the answer.
SAMPLE_SECONDS = 5
UNLIMITED = [("grpc.max_send_message_length", -1), ("grpc.enable_http_proxy", 0)]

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
class Soak:
    worker: LocalWorker
    jobs: list[Job]
    counts: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        options = [*UNLIMITED, ("grpc.use_local_subchannel_pool", 1)]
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
            await self.note_refusal("refused" if is_full else f"FAILED {error.code().name}")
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
            if status != 200:
                return await self.note_refusal("refused" if status == 429 else f"FAILED {status}")
            while (event := await reader.readuntil(b"\n\n")) != b"data: [DONE]\n\n":
                text += json.loads(event.removeprefix(b"data: "))["choices"][0]["text"]
                if not await self.behave(manner):
                    return None
            self.counts["right" if text == job.text else "WRONG"] += 1
        finally:
            writer.transport.abort()

    async def churn_adapters(self) -> None:
        """One that is in use is replaced by itself, and a spare name comes and goes."""
        stub = generator.choice(self.stubs)
        name, spare = str(generator.randrange(ADAPTERS)), str(generator.randrange(ADAPTERS, 200))

        with suppress(grpc.aio.AioRpcError):
            await stub.LoadAdapter(pb.LoadAdapterRequest(name=name, path=name, replace=True))
            await stub.LoadAdapter(pb.LoadAdapterRequest(name="spare", path=spare, replace=True))
            await stub.UnloadAdapter(pb.UnloadAdapterRequest(name="spare"))
            self.counts["adapter changes"] += 3
        await asyncio.sleep(0.05)

    async def send_too_much_over_http(self) -> None:
        body, size = generator.choice(
            [
                (json.dumps({"prompt": "word " * 3_000_000}).encode(), None),
                (b'{"prompt": "a", "metadata": [' + b"{}," * 5_000_000 + b"{}]}", None),
                (b"{", 5_000_000_000),
            ]
        )
        status, _, writer = await self.send("POST", "/v1/completions", body, size)
        writer.transport.abort()
        await self.note_refusal("oversize" if status in (400, 413, 429) else f"FAILED {status}")

    async def send_too_much_over_grpc(self) -> None:
        stub = generator.choice(self.stubs)
        files = pb.AdapterFiles(safetensors=bytes(60_000_000))

        try:
            if generator.random() < 0.5:
                await stub.LoadAdapter(pb.LoadAdapterRequest(name="junk", files=files))
            else:
                await stub.Generate(
                    pb.GenerateRequest(prompts=[pb.Prompt(text="word " * 3_000_000)])
                ).read()
            self.counts["FAILED to refuse"] += 1
        except grpc.aio.AioRpcError:
            await self.note_refusal("oversize")

    async def probe(self) -> None:
        for path in "/health", "/metrics":
            status, reader, writer = await self.send("GET", path)
            await reader.read()
            writer.close()
            self.counts["probes" if status == 200 else f"FAILED {path}"] += 1
        await asyncio.sleep(0.5)

    async def repeat(self, act: Callable[[], Awaitable[None]]) -> None:
        await asyncio.sleep(generator.random() * 5)
        while True:
            try:
                await act()
            except (OSError, EOFError, KeyError) as error:
                await self.note_refusal(f"FAILED {type(error).__name__} in {act}")

    def stream(self, number: int) -> Callable[[], Awaitable[None]]:
        transport = self.stream_over_grpc if number % 2 else self.stream_over_http
        manner = {0: "slow", 1: "vanishing"}.get(number // 2 % 5, "ordinary")
        return lambda: transport(manner)

    def usage(self) -> dict[str, float]:
        process = Path(f"/proc/{self.worker.process.pid}")
        return {
            "Memory, in MB": self.worker.memory() / MEGABYTE,
            "Threads": len(list((process / "task").iterdir())),
            "Descriptors": len(list((process / "fd").iterdir())),
        }

    async def run(self, streams: int, seconds: float) -> list[dict[str, float]]:
        others = [self.churn_adapters, self.probe]
        others += [self.send_too_much_over_http, self.send_too_much_over_grpc]
        acts = [*map(self.stream, range(streams)), *others]
        tasks = [asyncio.create_task(self.repeat(act)) for act in acts]
        samples = []

        for _ in range(round(seconds / SAMPLE_SECONDS)):
            await asyncio.sleep(SAMPLE_SECONDS)
            samples.append(self.usage())
        self.counts["FAILED clients"] += sum(task.done() for task in tasks)

        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        for channel in self.channels:
            await channel.close()
        return samples


def judge_usage(name: str, samples: list[dict[str, float]]) -> tuple[str, bool]:
    third = len(samples) // 3
    thirds = samples[:third], samples[third:-third], samples[-third:]
    peaks = [max(sample[name] for sample in part) for part in thirds]
    shown = ", ".join(f"{peak:.0f}" for peak in peaks)
    return (
        f"{name}, at most, in each third: {shown} (at most 10% more in the last)",
        peaks[2] <= 1.1 * max(peaks[:2]),
    )


def judge_pool(worker: LocalWorker) -> tuple[str, bool]:
    deadline = time.monotonic() + 30
    while (info := worker.info()).free_pages < info.total_pages and time.monotonic() < deadline:
        time.sleep(0.1)
    return (
        f"Afterwards {info.free_pages} of {info.total_pages} pages are free",
        info.free_pages == info.total_pages,
    )


async def soak(worker: LocalWorker, streams: int, seconds: float) -> list[tuple[str, bool]]:
    run = Soak(worker, [solve_alone(worker, number) for number in range(JOBS)])
    samples = await run.run(streams, seconds)
    counts = +run.counts
    is_sound = counts["right"] > 0 and not any(name[0].isupper() for name in counts)

    return [
        (", ".join(f"{count} {name}" for name, count in sorted(counts.items())), is_sound),
        *(judge_usage(name, samples) for name in samples[0]),
        judge_pool(worker),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--streams", type=int, default=2000)
    arguments = parser.parse_args()

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_variants(shutil.copytree(TINY / "adapters/a", folder / "source"), folder, range(200))
        flags = [f"--adapter-dir={folder}", "--device=cpu", "--threads=1", "--http=127.0.0.1:0"]

        with LocalWorker(TINY / "model", *flags) as worker:
            size = worker.client.load_adapter("0", "0").size_bytes
        flags += [f"--adapter-memory={(RESIDENT + 0.5) * size / 2**20}", f"--max-step-rows={ROWS}"]
        flags += [
            f"--kv-tokens={ROWS * TOKENS_PER_ROW // 10}",
            f"--max-prompts={arguments.streams}",
        ]

        with LocalWorker(TINY / "model", *flags) as worker:
            results = asyncio.run(soak(worker, arguments.streams, arguments.minutes * 60))
    conclude(results)


if __name__ == "__main__":
    main()
