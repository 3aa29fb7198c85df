"""Starts `polylora serve` on loopback and connects to it. For the demo, benchmarks and tests."""

import os
import re
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

from polylora import Client, Tls, pb

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("POLYLORA_BUILD", ROOT / "build"))
PROGRAM = BUILD / "polylora"
DEMO_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
DEMO_ADAPTERS = ROOT / "deploy/demo/adapters"


def download_model(name: str = DEMO_MODEL) -> str:
    """Put the files that a worker reads in the Hugging Face cache, and return their folder."""
    from huggingface_hub import snapshot_download

    patterns = ["*config.json", "tokenizer.json", "*.jinja", "model*.safetensors*"]
    return str(snapshot_download(name, allow_patterns=patterns, ignore_patterns=["*/*"]))


def chat_prompt(question: str) -> str:
    """One turn, in the format of the demo's model."""
    return f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"


class LocalWorker:
    """A worker process that is ready to serve. `stub` has the Worker service's methods."""

    def __init__(
        self,
        model: str | Path,
        *flags: str | Path | int,
        program: Sequence[str | Path] = (PROGRAM,),
        environment: Mapping[str, str] = {},
        token: str | None = None,
        tls: Tls | None = None,
    ) -> None:
        command = [*program, "serve", "--model", model, "--grpc", "127.0.0.1:0", *flags]
        self.process = subprocess.Popen(
            [str(part) for part in command],
            stderr=subprocess.PIPE,
            errors="replace",
            env={**os.environ, **environment},
        )
        self.log = ""
        self._log_has_ended = False
        self._log_grew = threading.Condition()
        self._reader = threading.Thread(target=self._read_log, daemon=True)
        self._reader.start()

        self.address = self.wait_for_log(r'listening on ([^\s"]+)')[1]
        self.client = Client(self.address, token=token, tls=tls)
        self.channel, self.stub = self.client.channel, self.client.stub
        self.wait_for_log(r'info ready|"message":"ready"')
        http = re.search(r'serving (https?://[^\s"]+)', self.log)
        self.url = http[1] if http else ""

    def _read_log(self) -> None:
        assert self.process.stderr is not None
        with self.process.stderr as lines:
            for line in lines:
                with self._log_grew:
                    self.log += line
                    self._log_grew.notify_all()
        with self._log_grew:
            self._log_has_ended = True
            self._log_grew.notify_all()

    def wait_for_log(self, pattern: str, timeout: float = 300) -> re.Match[str]:
        with self._log_grew:
            self._log_grew.wait_for(
                lambda: self._log_has_ended or re.search(pattern, self.log), timeout
            )
            if match := re.search(pattern, self.log):
                return match
        self.process.kill()
        self.process.wait()
        raise RuntimeError(f"the worker never logged {pattern!r}:\n{self.log}")

    def info(self) -> pb.WorkerInfo:
        return self.client.info()

    def handles(self) -> dict[str, int]:
        """Each adapter's handle by name. The empty name is the base model."""
        return {"": 0} | {adapter.name: adapter.handle for adapter in self.info().adapters}

    def tokenize(self, text: str) -> list[int]:
        return self.client.tokenize(text)

    def step(self, rows: Sequence[Any] = (), **fields: Any) -> Any:
        fields["owner"] = fields.get("owner") or self.client.owner
        return self.stub.Step(pb.StepRequest(rows=rows, **fields))

    def processor_seconds(self) -> float:
        fields = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def memory(self, field: str = "VmRSS") -> int:
        """Resident memory in bytes: now, or with "VmHWM" the most that the process has had."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(rf"{field}:\s+(\d+) kB", status)[0]) * 1024

    def stop(self) -> None:
        """End the process, and fail unless it ends cleanly."""
        self.channel.close()
        self.process.send_signal(signal.SIGINT)
        try:
            code = self.process.wait(60)
        finally:
            self.process.kill()
            self._reader.join()
        if code != 0:
            raise RuntimeError(f"the worker exited with {code}:\n{self.log}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
