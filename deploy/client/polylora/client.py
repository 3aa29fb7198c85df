"""One connection to one worker. A call that fails raises grpc.RpcError."""

import json
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Literal, Self, TypedDict, Unpack

import grpc
import numpy as np
from numpy.typing import NDArray

from polylora.steps import Step, parse_step
from polylora.v1 import worker_pb2 as pb
from polylora.v1 import worker_pb2_grpc as services

FilePath = str | PathLike[str]
Input = str | pb.Chat | Iterable[int]  # A text, a chat, or token ids.

TEXT_FILES = (
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "additional_chat_templates/tool_use.jinja",
    "chat_template.json",
    "generation_config.json",
    "config.json",
    "modules.json",
    "sentence_bert_config.json",
    "1_Pooling/config.json",
    "2_Normalize/config.json",
    "config_sentence_transformers.json",
)

SERVICE = "/polylora.v1.Worker"
NEVER_ACTIVATED = 2**32 - 1
RETRY_STEP_SECONDS = 0.25  # The first retry is at once, and each pause is this much longer.
RELEASE_SECONDS = 1  # How long `close` waits for the worker to free the client's own sequences.

CHANNEL_OPTIONS = [
    ("grpc.max_receive_message_length", -1),  # Logits outgrow gRPC's 4 MiB at once.
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),  # Each channel gets a connection of its own.
]

# Of the policies that every gRPC has, only round_robin heeds the health service.
FOLLOW_HEALTH = {
    "loadBalancingConfig": [{"round_robin": {}}],
    "healthCheckConfig": {"serviceName": ""},
}
RETRY_OPTIONS = [("grpc.service_config", json.dumps(FOLLOW_HEALTH))]


@dataclass(frozen=True)
class Tls:
    """PEM files. Without an authority, the usual public ones are trusted."""

    authority: FilePath | None = None
    certificate: FilePath | None = None
    key: FilePath | None = None

    def read(self) -> list[bytes | None]:
        """The authority, the key and the certificate."""
        paths = self.authority, self.key, self.certificate
        return [None if path is None else Path(path).read_bytes() for path in paths]


class LoadOptions(TypedDict, total=False):
    """The fields of LoadAdapterRequest, beside its name and its source."""

    replace: bool
    temporary: bool
    pin: bool
    alpha: float
    alpha_is_rank: bool
    allow_other_base: bool


class InputOptions(TypedDict, total=False):
    """The fields of InputOptions, which `embed`, `classify` and `rerank` take."""

    priority: int
    cache_salt: str
    user: str
    truncate_prompt_tokens: int
    truncate_left: bool
    omit_special_tokens: bool
    add_generation_prompt: bool


def activation_of(adapter: pb.Adapter, prompt: Sequence[int]) -> int:
    """The first position that the adapter applies to, for a Row's `activation`."""
    invocation = list(adapter.invocation_tokens)
    if not invocation:
        return 0

    for start in range(len(prompt) - len(invocation), -1, -1):
        if list(prompt[start : start + len(invocation)]) == invocation:
            return start
    return NEVER_ACTIVATED


def input_of(given: Input) -> pb.Input:
    if isinstance(given, str):
        return pb.Input(text=given)
    if isinstance(given, pb.Chat):
        return pb.Input(chat=given)
    return pb.Input(tokens=pb.TokenIds(ids=given))


def inputs_of(given: Iterable[Input]) -> list[pb.Input]:
    """A bare string is one input, and not a list of its characters."""
    return [input_of(one) for one in ([given] if isinstance(given, str) else given)]


def output_of(logits: bool | Literal["bf16"], top_logits: int) -> str:
    if logits and top_logits:
        raise ValueError("ask for either `logits` or `top_logits`")
    if isinstance(logits, str):
        if logits != "bf16":
            raise ValueError(f"`logits` is {logits!r}, but must be True, False or 'bf16'")
        return "OUTPUT_LOGITS_BF16"
    return "OUTPUT_LOGITS" if logits else "OUTPUT_TOP_LOGITS" if top_logits else "OUTPUT_TOKENS"


class Stepper(ABC):
    """What a Client and a StepStream have in common."""

    owner: str  # The client's own, for steps that name none.

    def step(
        self,
        rows: Iterable[pb.Row] = (),
        *,
        logits: bool | Literal["bf16"] = False,
        top_logits: int = 0,
        sequential: bool = False,
        release: Iterable[int] = (),
        release_all: bool = False,
        owner: str = "",
        epoch: int = 0,
        step_number: int = 0,
    ) -> Step:
        """A row that fails raises nothing: see its `code` and `message`.

        `logits="bf16"` halves the bytes that are sent. `top_logits`, in place of `logits`, asks for
        only so many of each output's highest logits, with their tokens.
        """
        request = pb.StepRequest(
            rows=rows,
            output=output_of(logits, top_logits),
            top_logit_count=top_logits,
            execution="EXECUTION_SEQUENTIAL" if sequential else "EXECUTION_MIXED",
            release=release,
            release_all=release_all,
            owner=owner or self.owner,
            epoch=epoch,
            step_number=step_number,
        )
        return self._exchange(request)

    @abstractmethod
    def _exchange(self, request: pb.StepRequest) -> Step: ...

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class StepStream(Stepper):
    """Steps over one call, for one thread at a time. A step that raises ends the stream."""

    def __init__(self, channel: grpc.Channel, owner: str, **options: Any) -> None:
        self.owner = owner
        self._requests: SimpleQueue[pb.StepRequest | None] = SimpleQueue()
        method = channel.stream_stream(f"{SERVICE}/StepStream", pb.StepRequest.SerializeToString)
        self._call = method(iter(self._requests.get, None), **options)

    def _exchange(self, request: pb.StepRequest) -> Step:
        self._requests.put(request)
        return parse_step(next(self._call))

    def close(self) -> None:
        """The sequences stay on the worker."""
        self._call.cancel()
        self._requests.put(None)


class Client(Stepper):
    """Any thread may use it. `timeout` is for each call, in seconds. `retries` is for `generate`.

    It stays with one worker, even through a drain, because that one has its sequences and adapters.
    """

    def __init__(
        self,
        address: str = "127.0.0.1:50051",
        *,
        token: str | None = None,
        tls: Tls | None = None,
        timeout: float | None = None,
        retries: int = 3,
    ) -> None:
        self.owner = f"client {uuid.uuid4().hex}"
        self._has_stepped = False
        self._address = address
        self._credentials = None if tls is None else grpc.ssl_channel_credentials(*tls.read())
        self._retries = retries
        self._closed = threading.Event()
        self._retry_channels: set[grpc.Channel] = set()

        self.channel = self._connect(CHANNEL_OPTIONS)
        self.stub = services.WorkerStub(self.channel)
        self._step = self.channel.unary_unary(f"{SERVICE}/Step", pb.StepRequest.SerializeToString)
        metadata = [] if token is None else [("authorization", f"Bearer {token}")]
        self._options: dict[str, Any] = {"metadata": metadata, "timeout": timeout}

    def _connect(self, options: Sequence[tuple[str, Any]]) -> grpc.Channel:
        if self._credentials is None:
            return grpc.insecure_channel(self._address, options)
        return grpc.secure_channel(self._address, self._credentials, options)

    def info(self) -> pb.WorkerInfo:
        info: pb.WorkerInfo = self.stub.GetInfo(pb.GetInfoRequest(), **self._options)
        return info

    def _load(self, **fields: Any) -> pb.Adapter:
        request = pb.LoadAdapterRequest(**fields)
        adapter: pb.Adapter = self.stub.LoadAdapter(request, **self._options)
        return adapter

    def load_adapter(self, name: str, path: str, **options: Unpack[LoadOptions]) -> pb.Adapter:
        """From one of the worker's own --adapter-dir folders."""
        return self._load(name=name, path=path, **options)

    def upload_adapter(
        self, name: str, folder: FilePath, **options: Unpack[LoadOptions]
    ) -> pb.Adapter:
        """From a PEFT folder on this machine, with its tokenizer and chat template."""
        paths = {file: Path(folder, file) for file in TEXT_FILES}
        template = Path(folder, "chat_template.jinja")
        files = pb.AdapterFiles(
            config_json=Path(folder, "adapter_config.json").read_bytes(),
            safetensors=Path(folder, "adapter_model.safetensors").read_bytes(),
            chat_template=template.read_text("utf-8") if template.exists() else "",
            text_files=[
                pb.NamedFile(name=file, contents=path.read_bytes())
                for file, path in paths.items()
                if path.exists()
            ],
        )
        return self._load(name=name, files=files, **options)

    def blend_adapters(
        self, name: str, weights: Mapping[str, float], **options: Unpack[LoadOptions]
    ) -> pb.Adapter:
        """The sum of these adapters' updates, each times its weight."""
        parts = [pb.BlendPart(name=part, weight=weight) for part, weight in weights.items()]
        return self._load(name=name, blend=pb.Blend(parts=parts), **options)

    def unload_adapter(self, name: str) -> None:
        self.stub.UnloadAdapter(pb.UnloadAdapterRequest(name=name), **self._options)

    def step_stream(self, timeout: float | None = None) -> StepStream:
        """For many steps in one call. `timeout` is for all of them; the client's does not apply."""
        self._has_stepped = True
        return StepStream(self.channel, self.owner, **self._options | {"timeout": timeout})

    def _exchange(self, request: pb.StepRequest) -> Step:
        self._has_stepped |= request.owner == self.owner
        return parse_step(self._step(request, **self._options))

    def generate(self, *prompts: pb.Prompt) -> Generator[pb.GenerateResponse, None, None]:
        """The answers' pieces, as they come. Closing the generator cancels what is left.

        If the worker is unavailable before the first piece, the prompts go to one at the same
        address that the health service calls ready.
        """
        request = pb.GenerateRequest(prompts=prompts)
        options = self._options.copy()
        start = time.monotonic()
        refusals: list[grpc.RpcError] = []

        while True:
            has_begun = False
            try:
                with self._call_generate(request, options, is_retry=bool(refusals)) as call:
                    for piece in call:
                        has_begun = True
                        yield piece
                return
            except grpc.RpcError as error:
                if has_begun or error.code() != grpc.StatusCode.UNAVAILABLE:
                    raise
                refusals.append(error)

            pause = RETRY_STEP_SECONDS * (len(refusals) - 1)
            if (timeout := self._options["timeout"]) is not None:
                options["timeout"] = start + timeout - time.monotonic() - pause
            is_late = timeout is not None and options["timeout"] <= 0
            if len(refusals) > self._retries or is_late or self._closed.wait(pause):
                raise refusals[0]  # That one has the worker's own reason.

    @contextmanager
    def _call_generate(
        self, request: pb.GenerateRequest, options: dict[str, Any], *, is_retry: bool
    ) -> Iterator[Iterable[pb.GenerateResponse]]:
        with ExitStack() as cleanup:
            stub = self.stub
            if is_retry:
                channel = cleanup.enter_context(self._connect([*CHANNEL_OPTIONS, *RETRY_OPTIONS]))
                self._retry_channels.add(channel)
                cleanup.callback(self._retry_channels.discard, channel)
                stub = services.WorkerStub(channel)

            call = stub.Generate(request, **options)
            cleanup.callback(call.cancel)
            if self._closed.is_set():  # `close` may have come too soon to see the channel.
                call.cancel()
            yield call

    def embed(
        self,
        inputs: Iterable[Input],
        *,
        adapter: str = "",
        dimensions: int = 0,
        normalize: bool | None = None,
        prompt_name: str | None = None,
        **options: Unpack[InputOptions],
    ) -> NDArray[np.float32]:
        """Returns an [inputs, dimensions] array. `stub.Embed` also gives the usage."""
        request = pb.EmbedRequest(
            adapter=adapter,
            inputs=inputs_of(inputs),
            options=pb.InputOptions(**options),
            dimensions=dimensions,
            normalize=normalize,
            prompt_name=prompt_name,
        )
        response = self.stub.Embed(request, **self._options)
        return np.array([one.values for one in response.embeddings], dtype=np.float32)

    def classify(
        self,
        inputs: Iterable[Input],
        *,
        adapter: str = "",
        raw_scores: bool = False,
        **options: Unpack[InputOptions],
    ) -> list[pb.Classification]:
        """Returns each input's `probs` and best `label`, in the order of the inputs."""
        request = pb.ClassifyRequest(
            adapter=adapter,
            inputs=inputs_of(inputs),
            options=pb.InputOptions(**options),
            raw_scores=raw_scores,
        )
        return list(self.stub.Classify(request, **self._options).classifications)

    def rerank(
        self,
        query: str,
        documents: Iterable[str],
        *,
        adapter: str = "",
        top_n: int = 0,
        raw_scores: bool = False,
        instruction: str = "",
        prompt_template: str = "",
        yes_token: str = "",
        no_token: str = "",
        max_tokens_per_doc: int = 0,
        parse_special_tokens: bool = False,
        **options: Unpack[InputOptions],
    ) -> list[pb.RerankResult]:
        """Returns each document's `index` and `relevance_score`, with the best one first."""
        request = pb.RerankRequest(
            adapter=adapter,
            query=query,
            documents=[documents] if isinstance(documents, str) else documents,
            options=pb.InputOptions(**options),
            top_n=top_n,
            raw_scores=raw_scores,
            instruction=instruction,
            prompt_template=prompt_template,
            yes_token=yes_token,
            no_token=no_token,
            max_tokens_per_doc=max_tokens_per_doc,
            parse_special_tokens=parse_special_tokens,
        )
        return list(self.stub.Rerank(request, **self._options).results)

    def tokenize(self, text: str, *, special_tokens: bool = True, adapter: str = "") -> list[int]:
        request = pb.TokenizeRequest(
            text=text, omit_special_tokens=not special_tokens, adapter=adapter
        )
        return list(self.stub.Tokenize(request, **self._options).tokens)

    def tokenize_chat(self, chat: pb.Chat, adapter: str = "") -> list[int]:
        request = pb.TokenizeRequest(chat=chat, adapter=adapter)
        return list(self.stub.Tokenize(request, **self._options).tokens)

    def detokenize(
        self, tokens: Iterable[int], *, special_tokens: bool = False, adapter: str = ""
    ) -> str:
        request = pb.DetokenizeRequest(
            tokens=tokens, adapter=adapter, keep_special_tokens=special_tokens
        )
        return str(self.stub.Detokenize(request, **self._options).text)

    def close(self) -> None:
        """Cancels the calls in progress, and frees the sequences of steps that named no owner."""
        if self._has_stepped and not self._closed.is_set():
            request = pb.StepRequest(owner=self.owner, release_all=True)
            with suppress(grpc.RpcError):
                self.stub.Step(request, **self._options | {"timeout": RELEASE_SECONDS})
        self._closed.set()
        for channel in self.channel, *self._retry_channels.copy():
            channel.close()
