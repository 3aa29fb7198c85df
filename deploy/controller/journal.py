"""The example controller's output, from which it goes on after a restart."""

import fcntl
import json
from pathlib import Path
from typing import Any

from jobs import Fault, Job, log, parse_object

ENTRY_START = b'{"job": '
REMEDY = "restore the file of jobs and put new ones at its end, or start another journal"


class Journal:
    """A line for each token. It is the only state that outlives the process.

    A job's first line also has the digest of its request, which shows if that was edited since.
    """

    def __init__(self, path: Path, jobs: list[Job]) -> None:
        self.path = path
        self.jobs = jobs
        self.digested: set[Job] = set()
        self.fault: Fault | None = None

        if path.exists() and not path.is_file():
            raise Fault(f"{path}: a journal must be a regular file")
        self.file = path.open("a+b", buffering=0)
        try:
            fcntl.flock(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Fault(f"{path}: another controller is using this journal") from None
        self.replay()

    def replay(self) -> None:
        """It changes the file only once all of it is known to fit the jobs."""
        written = self.path.read_bytes()
        *lines, rest = written.split(b"\n")

        for number, line in enumerate(lines, 1):
            try:
                entry = parse_object(line)
                self.check(entry)
            except ValueError as error:
                raise Fault(f"{self.path}, line {number}: {error}") from None
            self.apply(entry)

        # A crash or a full disk may have left half a line, or zeros.
        if not ENTRY_START.startswith(rest.rstrip(b"\0")[: len(ENTRY_START)]):
            raise Fault(f"{self.path}, line {len(lines) + 1}: this is not a journal's entry")
        self.file.truncate(len(written) - len(rest))

        if unchecked := [job for job in self.jobs if job.answer and job not in self.digested]:
            log.warning(
                "%s does not say what %d of its jobs asked for, so an edit to those would not show",
                self.path,
                len(unchecked),
            )

    def check(self, entry: dict[str, Any]) -> None:
        wanted = {"job": int, "last": bool}
        wanted |= {"token": int, "identity": str} if "token" in entry else {"error": str}
        if any(type(entry.get(name)) is not kind for name, kind in wanted.items()):
            raise ValueError("this is not a journal's entry")
        if not 0 <= entry["job"] < len(self.jobs):
            raise ValueError(
                f"this is of job {entry['job']}, and there are only {len(self.jobs)}; {REMEDY}"
            )

        job = self.jobs[entry["job"]]
        if job.is_finished:
            raise ValueError(f"job {job.number} had already finished")

        should_end = "token" in entry and len(job.answer) + 1 >= job.max_tokens
        if ("request" in entry and entry["request"] != job.digest()) or (
            should_end and not entry["last"]
        ):
            raise ValueError(
                f"job {job.number}, on line {job.line} of the jobs, has changed since it began; "
                f"{REMEDY}"
            )

    def apply(self, entry: dict[str, Any]) -> None:
        job = self.jobs[entry["job"]]
        job.is_finished = entry["last"]
        job.has_failed = "error" in entry
        if "request" in entry:
            self.digested.add(job)
        if "token" in entry:
            job.answer.append(entry["token"])
            job.identity = entry["identity"]

    def add(self, job: Job, **fields: Any) -> None:
        entry = {"job": job.number, **fields}
        if job not in self.digested:
            entry["request"] = job.digest()
        self.write(json.dumps(entry).encode() + b"\n")
        self.apply(entry)

    def write(self, line: bytes) -> None:
        """After one failure it writes no more, since nothing may follow half a line."""
        while line and self.fault is None:
            try:
                line = line[self.file.write(line) :]
            except OSError as error:
                self.fault = Fault(
                    f"cannot write to {self.path}: {error.strerror}; "
                    "once that is mended, the same command goes on from here"
                )
        if self.fault is not None:
            raise self.fault

    def fail(self, job: Job, message: str) -> None:
        log.warning("job %d failed: %s", job.number, message)
        self.add(job, error=message, last=True)
