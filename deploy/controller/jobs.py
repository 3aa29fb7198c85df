"""The example controller's work, and the file that it is read from."""

import codecs
import hashlib
import json
import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from polylora import pb

DEFAULTS: dict[str, Any] = {
    "tokens": None,
    "adapter": "",
    "sampling": {},
    "max_tokens": 64,
    "ignore_eos": False,
}

log = logging.getLogger("controller")


class Fault(Exception):
    """The controller cannot go on. The message is all that its user needs."""


@dataclass(eq=False)
class Job:
    """All that it takes to go on with a sequence on any worker."""

    number: int
    line: int  # In the file of jobs, where blank ones count too.
    prompt: list[int]
    adapter: str
    sampling: pb.Sampling
    max_tokens: int
    ignore_eos: bool

    answer: list[int] = field(default_factory=list)
    is_finished: bool = False
    has_failed: bool = False
    identity: str = ""  # Of the weights and kernels that the answer began on.
    end_tokens: list[int] = field(default_factory=list)  # Its adapter's, on its present worker.
    activation: int = 0  # Where that adapter begins to apply.
    computed: int = 0  # How many of its tokens its present worker has.

    def tokens(self, count: int) -> list[int]:
        """The next ones to compute. After a failover that is all of them again: the replay."""
        return (self.prompt + self.answer)[self.computed :][:count]

    @property
    def uncomputed(self) -> int:
        return len(self.prompt) + len(self.answer) - self.computed

    def digest(self) -> str:
        """Of what was asked for, however its line is laid out."""
        sampling = [(each.name, value) for each, value in self.sampling.ListFields()]
        request = [self.prompt, self.adapter, sampling, self.max_tokens, self.ignore_eos]
        return hashlib.sha256(json.dumps(request).encode()).hexdigest()[:16]


def is_count(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value < 2**32 and value == int(value)


def parse_job(number: int, line: int, given: dict[str, Any]) -> Job:
    fields = DEFAULTS | {name: value for name, value in given.items() if value is not None}
    tokens = fields["tokens"]

    if not isinstance(tokens, list) or not tokens or not all(map(is_count, tokens)):
        raise ValueError("'tokens' must be a list of one or more token ids")
    if not isinstance(fields["adapter"], str):
        raise ValueError("'adapter' must be a name")
    if not is_count(fields["max_tokens"]) or fields["max_tokens"] == 0:
        raise ValueError("'max_tokens' must be a whole number from 1")
    if fields["ignore_eos"] not in (True, False):
        raise ValueError("'ignore_eos' must be true or false")
    try:
        sampling = pb.Sampling(**fields["sampling"])
    except (TypeError, ValueError) as error:
        raise ValueError(f"'sampling' is not a Sampling message: {error}") from None

    return Job(
        number,
        line,
        [int(token) for token in tokens],
        fields["adapter"],
        sampling,
        int(fields["max_tokens"]),
        bool(fields["ignore_eos"]),
    )


def parse_object(line: bytes) -> dict[str, Any]:
    try:
        value = json.loads(line.decode())
    except UnicodeDecodeError:
        raise ValueError("this is not UTF-8") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"this is not JSON: {error.msg} (column {error.colno})") from None
    except RecursionError:
        raise ValueError("this is nested too deeply") from None
    if not isinstance(value, dict):
        raise ValueError("each line must be a JSON object")
    return value


def read_jobs(path: Path) -> list[Job]:
    jobs: list[Job] = []
    known = set(DEFAULTS)

    for line, text in enumerate(path.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines(), 1):
        if not text.strip():
            continue
        try:
            fields = parse_object(text)
            jobs.append(parse_job(len(jobs), line, fields))
        except ValueError as error:
            raise Fault(f"{path}, line {line}: {error}") from None

        for name in sorted(fields.keys() - known):
            log.warning("%s, line %d: a job has no field %r, so it is ignored", path, line, name)
            known.add(name)
    return jobs
