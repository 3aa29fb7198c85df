"""llama.cpp's server, on loopback."""

import http.client
import json
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from shapes import Lora
from workbench import ROWS

START_SECONDS = 120
SLOT_TOKENS = 256

# What /proc/cpuinfo calls each, and what llama.cpp's log does.
VECTOR_INSTRUCTIONS = {
    "avx2": "AVX2",
    "fma": "FMA",
    "f16c": "F16C",
    "avx512f": "AVX512",
    "avx512_vnni": "AVX512_VNNI",
    "asimd": "NEON",
    "asimddp": "DOTPROD",
}


def check_build(log: str, processor: str) -> None:
    """A build for an older processor is several times slower, and would flatter polylora."""
    described = re.search(r"system_info:.*", log)
    if described is None:
        raise SystemExit("llama-server does not log which instructions it was built with")

    flags = processor.split()
    missing = [
        name
        for flag, name in VECTOR_INSTRUCTIONS.items()
        if flag in flags and f" {name} = 1" not in described[0]
    ]
    if missing:
        raise SystemExit(
            f"this llama-server was built without {', '.join(missing)}, which this processor has; "
            "build it here with -DGGML_NATIVE=ON"
        )


class LlamaServer:
    def __init__(self, port: int, loras: list[Lora]) -> None:
        self.port, self.loras = port, loras
        self.start_log = ""

    @contextmanager
    def send(self, path: str, body: Any) -> Iterator[http.client.HTTPResponse]:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=600)) as connection:
            connection.request("POST" if body else "GET", path, json.dumps(body) if body else None)
            response = connection.getresponse()
            if response.status != http.HTTPStatus.OK:
                raise ConnectionError(f"llama-server answered {response.read()!r}")
            yield response

    def call(self, path: str, body: Any = None) -> Any:
        with self.send(path, body) as response:
            return json.load(response)

    def is_ready(self) -> bool:
        try:
            return bool(self.call("/health"))
        except ConnectionError:
            return False

    def request(self, prompt: list[int], lora: Lora | None) -> dict[str, Any]:
        # A request that names no adapter gets all of them.
        scales = [
            {"id": index, "scale": int(each == lora)} for index, each in enumerate(self.loras)
        ]
        return {"prompt": prompt, "lora": scales, "temperature": 0, "top_k": 1}

    def complete(self, prompt: list[int], lora: Lora | None, **fields: Any) -> Any:
        body = self.request(prompt, lora) | {"ignore_eos": True, "cache_prompt": False}
        return self.call("/completion", body | fields)

    def stream(
        self, prompt: list[int], lora: Lora | None, schema: object, most: int, agent: int
    ) -> Iterator[list[int]]:
        body = self.request(prompt, lora) | {"json_schema": schema, "n_predict": most}
        body |= {"stream": True, "return_tokens": True, "cache_prompt": True, "id_slot": agent}

        with self.send("/completion", body) as events:
            for line in events:
                if line.startswith(b"data: ") and (tokens := json.loads(line[6:])["tokens"]):
                    yield tokens

    def generate(self, prompts: list[list[int]], loras: list[Lora | None], count: int) -> None:
        def answer(prompt: list[int], lora: Lora | None) -> None:
            if self.complete(prompt, lora, n_predict=count)["tokens_predicted"] != count:
                raise RuntimeError("llama-server stopped early")

        with ThreadPoolExecutor(len(prompts)) as clients:
            list(clients.map(answer, prompts, loras))

    def likeliest(self, prompt: list[int], lora: Lora | None, count: int) -> dict[int, float]:
        response = self.complete(prompt, lora, n_predict=1, n_probs=count, ignore_eos=False)
        listed = response["completion_probabilities"][0]["top_logprobs"]
        return {entry["id"]: entry["logprob"] for entry in listed}


@contextmanager
def start_server(
    program: Path, model: Path, adapters: dict[Lora, Path], threads: int, *flags: str
) -> Iterator[LlamaServer]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        server = LlamaServer(spare.getsockname()[1], list(adapters))

    command = [program, "--model", model, "--host", "127.0.0.1", "--port", server.port]
    command += ["--threads", threads, "--parallel", ROWS, "--ctx-size", ROWS * SLOT_TOKENS]
    command += ["--kv-unified", "--cache-ram", 0, "--n-gpu-layers", 0, *flags]
    if adapters:
        command += ["--lora", ",".join(map(str, adapters.values()))]

    with (
        tempfile.NamedTemporaryFile() as log,
        subprocess.Popen(list(map(str, command)), stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + START_SECONDS
            while not server.is_ready():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"llama-server did not start:\n{Path(log.name).read_text()}")
                time.sleep(0.1)
            server.start_log = Path(log.name).read_text(errors="replace")
            yield server
        finally:
            process.kill()


def check_program(program: Path, model: Path, threads: int) -> None:
    """It starts its own server, as the level that logs the build would slow a measurement."""
    with start_server(program, model, {}, threads, "--verbosity", "4") as server:
        check_build(server.start_log, Path("/proc/cpuinfo").read_text())
