"""How fast texts are embedded through each interface, beside sentence-transformers."""

import base64
import json
import random
import time
from collections.abc import Callable
from functools import partial
from urllib.request import ProxyHandler, build_opener

import numpy as np
from numpy.typing import NDArray

from report import Measure, Report
from speculation import NOTICE
from workbench import Workbench

Embedder = Callable[[list[str]], NDArray[np.float32]]

DIRECT = build_opener(ProxyHandler({}))

# Each workload has its requests, the texts in one, and the fewest and most words in a text.
WORKLOADS = {
    "One query": (16, 1, 6, 12),
    "256 sentences": (1, 256, 6, 24),
    "16 passages": (1, 16, 150, 350),
}


def random_texts(generator: random.Random, count: int, fewest: int, most: int) -> list[str]:
    lengths = [generator.randint(fewest, most) for _ in range(count)]
    return [" ".join(generator.choices(NOTICE.split(), k=length)) for length in lengths]


def embed_over_http(url: str, encoding: str, texts: list[str]) -> NDArray[np.float32]:
    body = json.dumps({"input": texts, "encoding_format": encoding}).encode()
    with DIRECT.open(f"{url}/v1/embeddings", body) as response:
        vectors = [item["embedding"] for item in json.load(response)["data"]]

    if encoding == "base64":
        vectors = [np.frombuffer(base64.b64decode(vector), np.float32) for vector in vectors]
    return np.array(vectors, dtype=np.float32)


def load_peers(bench: Workbench) -> dict[str, Embedder]:
    from peers.sentence_embeddings import SentenceEmbeddings  # It needs PyTorch.

    return {
        f"sentence-transformers, {dtype}": SentenceEmbeddings(
            bench.model, dtype, bench.threads
        ).embed
        for dtype in ("float32", "bfloat16")
    }


def check_agreement(embedders: dict[str, Embedder]) -> None:
    texts = random_texts(random.Random(0), 4, 6, 100)
    expected = embedders["gRPC"](texts)

    for name, embed in embedders.items():
        cosines = (embed(texts) * expected).sum(axis=1)
        if not (cosines > 0.98).all():
            raise RuntimeError(f"'{name}' gives other embeddings: the cosines are {cosines}")


def time_in_turns(embedders: dict[str, Embedder], workload: str, rounds: int) -> list[Measure]:
    request_count, *sizes = WORKLOADS[workload]
    measures = [Measure(f"{workload}: {name}", "ms") for name in embedders]

    for seed in range(rounds):
        generator = random.Random(seed)
        requests = [random_texts(generator, *sizes) for _ in range(request_count)]

        for embed, measure in zip(embedders.values(), measures, strict=True):
            start = time.perf_counter()
            for texts in requests:
                embed(texts)
            measure.samples.append((time.perf_counter() - start) * 1e3 / request_count)
    return measures


def measure_embeddings(bench: Workbench, has_peer: bool, rounds: int, report: Report) -> None:
    with (
        bench.start_worker([], "--http=127.0.0.1:0") as worker,
        bench.start_worker([], "--quantize=int8", "--quantize-activations=int8") as quantized,
    ):
        embedders: dict[str, Embedder] = {
            "gRPC": worker.client.embed,
            "HTTP, base64": partial(embed_over_http, worker.url, "base64"),
            "HTTP, floats": partial(embed_over_http, worker.url, "float"),
            "gRPC, 8 bits": quantized.client.embed,
        }
        embedders |= load_peers(bench) if has_peer else {}

        check_agreement(embedders)
        measures = [one for name in WORKLOADS for one in time_in_turns(embedders, name, rounds)]
    report.add_table("Embeddings", measures)
