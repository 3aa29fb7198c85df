"""The example controller's scheduler: it places jobs, drives each worker, and replays on a loss."""

import hashlib
import itertools
import math
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

import grpc

from jobs import Job, log
from journal import Journal
from polylora import Client, activation_of, pb

OWNER = "example-controller"
CHUNK_TOKENS = 256  # Of prompts, in one step: more would stall the rows that decode.
PAUSE_SECONDS = 1  # After a refusal, a worker gets no job with that adapter for this long.
REMINDER_SECONDS = 60  # Between two messages that give the same reason for waiting.

# These say nothing against the job: it is taken back and placed again. NOT_FOUND is for an adapter
# that was unloaded since the last heartbeat.
PASSING = {
    grpc.StatusCode.UNAVAILABLE.value[0],
    grpc.StatusCode.RESOURCE_EXHAUSTED.value[0],
    grpc.StatusCode.NOT_FOUND.value[0],
}


@dataclass
class Refusal:
    message: str
    until: float


@dataclass(eq=False)
class Peer:
    """A registered worker. One that was lost and returns is a new Peer."""

    info: pb.WorkerInfo
    client: Client
    adapters: dict[str, pb.Adapter]  # By name. Those of `info` may be only the latest changes.
    last_heard: float = field(default_factory=time.monotonic)
    handles: dict[Job, int] = field(default_factory=dict)  # Its jobs, and their adapters.
    to_release: list[int] = field(default_factory=list)
    refusals: dict[str, Refusal] = field(default_factory=dict)  # The last, by adapter.
    is_lost: bool = False

    def adapter_of(self, job: Job) -> pb.Adapter | None:
        return self.adapters.get(job.adapter) if job.adapter else pb.Adapter(resident=True)

    def identity(self, adapter: pb.Adapter) -> str:
        """Workers that agree on this give the same bits, if they have a numerics_id at all."""
        parts = self.info.model_digest, self.info.numerics_id, adapter.digest
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:16]

    def pages_for(self, job: Job) -> int:
        length = min(len(job.prompt) + job.max_tokens, self.info.max_context)
        states = self.info.state_pages + 2 * self.info.checkpoint_pages
        return math.ceil(length / self.info.page_tokens) + states

    def spare_pages(self) -> int:
        """Each job is promised its whole length. Other callers show only in the free pages."""
        promised = sum(self.pages_for(job) for job in self.handles)
        return min(self.info.free_pages, self.info.total_pages - promised)

    def objection(self, job: Job, adapter: pb.Adapter | None) -> str | None:
        """Why it cannot run the job, even once its other jobs have finished."""
        refusal = self.refusals.get(job.adapter)

        if adapter is None:
            return f"the adapter {job.adapter!r} is not loaded"
        if self.info.draining:
            return "the worker is draining"
        if job.answer and job.identity != self.identity(adapter):
            return "the model, the adapter or the kernels are not those that the answer began on"
        if self.pages_for(job) > self.info.total_pages:
            return "the prompt and max_tokens are more than the whole KV pool"
        if refusal is not None and time.monotonic() < refusal.until:
            return refusal.message
        return None

    def can_take(self, job: Job, adapter: pb.Adapter) -> bool:
        return (
            self.objection(job, adapter) is None
            and len(self.handles) < min(self.info.max_step_rows, self.info.max_step_tokens)
            and self.pages_for(job) <= self.spare_pages()
        )

    def next_rows(self) -> list[tuple[Job, pb.Row]]:
        """One mixed batch: a token for every job, and a chunk to share among the prompts."""
        extra = min(CHUNK_TOKENS, self.info.max_step_tokens - len(self.handles))
        rows = []

        for job, handle in self.handles.items():
            tokens = job.tokens(1 + extra)
            extra -= len(tokens) - 1
            row = pb.Row(
                sequence_id=job.number,
                adapter_handle=handle,
                position=job.computed,
                tokens=tokens,
                sampling=job.sampling,
                no_output=len(tokens) < job.uncomputed,
                activation=job.activation,
            )
            rows.append((job, row))
        return rows


class Mesh:
    """One lock guards everything. Each worker has a thread, which lets go of it during a step."""

    def __init__(self, journal: Journal, connect: Callable[[str], Client], patience: float) -> None:
        self.journal = journal
        self.connect = connect
        self.patience = patience
        self.changed = threading.Condition()
        self.peers: list[Peer] = []
        self.waiting = [job for job in journal.jobs if not job.is_finished]
        self.reminders: dict[str, float] = {}  # When each reason for waiting may be given again.
        self.fault: Exception | None = None  # What has ended a worker's thread.

    def hear(
        self, peer: Peer | None, heartbeat: pb.Heartbeat, adapters: dict[str, pb.Adapter]
    ) -> Peer:
        """`peer` is what the stream's last heartbeat gave. `adapters` is the stream's own."""
        info = heartbeat.info

        with self.changed:
            if not heartbeat.changes_only:
                adapters.clear()
            for name in heartbeat.removed_adapters:
                del adapters[name]
            adapters.update((adapter.name, adapter) for adapter in info.adapters)

            if peer is None or peer.is_lost:
                peer = Peer(info, self.connect(info.address), adapters)
                self.peers.append(peer)
                threading.Thread(target=self.drive, args=[peer], daemon=True).start()
                log.info("%s has registered", info.worker_id)

            peer.info, peer.last_heard = info, time.monotonic()
            self.changed.notify_all()
            return peer

    def lose(self, peer: Peer, reason: str) -> None:
        with self.changed:
            if peer.is_lost:
                return
            log.info("lost %s, with %d jobs: %s", peer.info.worker_id, len(peer.handles), reason)
            peer.is_lost = True
            self.peers.remove(peer)
            for job in list(peer.handles):
                self.take_back(peer, job)
            self.changed.notify_all()
        peer.client.close()

    def take_back(self, peer: Peer, job: Job) -> None:
        del peer.handles[job]
        peer.to_release.append(job.number)
        job.computed = 0
        if not job.is_finished:
            self.waiting.insert(0, job)

    def place(self, job: Job) -> None:
        """Where its adapter is in memory, and then where there is the most room."""
        offers = [
            (peer, adapter)
            for peer in self.peers
            if (adapter := peer.adapter_of(job)) is not None and peer.can_take(job, adapter)
        ]
        if offers:
            peer, adapter = max(
                offers, key=lambda offer: (offer[1].resident, offer[0].spare_pages())
            )
            peer.handles[job] = adapter.handle
            job.identity = peer.identity(adapter)
            job.end_tokens = list(adapter.end_tokens or peer.info.end_tokens)
            job.activation = activation_of(adapter, job.prompt)
            self.waiting.remove(job)
            self.changed.notify_all()

    def reason_to_wait(self, job: Job) -> str | None:
        """None if some worker only lacks the room for now."""
        objections = {peer.objection(job, peer.adapter_of(job)) for peer in self.peers}
        if None in objections:
            return None
        return "; ".join(sorted(map(str, objections))) or "none is registered"

    def explain_waiting(self) -> None:
        now = time.monotonic()
        self.reminders = {reason: due for reason, due in self.reminders.items() if due > now}

        for reason, count in Counter(map(self.reason_to_wait, self.waiting)).items():
            if reason is not None and reason not in self.reminders:
                log.warning("no worker can take %d of the jobs, which wait: %s", count, reason)
                self.reminders[reason] = now + REMINDER_SECONDS

    def accept(self, peer: Peer, job: Job, result: pb.RowResult) -> None:
        if result.code != 0:
            has_expired = result.length < job.computed
            if result.code in PASSING:
                subject = f"the adapter {job.adapter!r}" if job.adapter else "the base model"
                peer.refusals[job.adapter] = Refusal(
                    f"a row of {subject} was refused: {result.message}",
                    time.monotonic() + PAUSE_SECONDS,
                )
            elif not has_expired:
                self.journal.fail(job, result.message)
            self.take_back(peer, job)
            return

        job.computed = result.length
        if job.uncomputed > 0:
            return  # That was a chunk without output.

        is_last = (
            len(job.answer) + 1 >= job.max_tokens
            or result.length + 1 >= peer.info.max_context
            or (result.token in job.end_tokens and not job.ignore_eos)
        )
        self.journal.add(
            job, token=result.token, last=is_last, worker=peer.info.worker_id, identity=job.identity
        )
        if is_last:
            self.take_back(peer, job)

    def take_step(self, peer: Peer, is_first: bool) -> None:
        with self.changed:
            self.changed.wait_for(
                lambda: is_first or peer.handles or peer.to_release or peer.is_lost
            )
            rows = peer.next_rows()
            release = list(peer.to_release)

            # It rises across restarts too, so the worker aborts a step that comes late.
            number = time.time_ns()

        step = peer.client.step(
            [row for _, row in rows],
            release=release,
            release_all=is_first,  # Whatever an earlier life left there.
            owner=OWNER,
            epoch=peer.info.epoch,
            step_number=number,
        )

        with self.changed:
            # The list is shortened only now, so that `run` does not end before the release is done.
            del peer.to_release[: len(release)]

            # If the worker was given up meanwhile, its jobs are elsewhere and this answer is void.
            if not peer.is_lost:
                for (job, _), result in zip(rows, step.rows, strict=True):
                    self.accept(peer, job, result)

    def drive(self, peer: Peer) -> None:
        try:
            self.take_step(peer, is_first=True)
            while not peer.is_lost:
                self.take_step(peer, is_first=False)
        except (grpc.RpcError, ValueError) as error:  # The second is for a closed channel.
            self.lose(peer, error.details() if isinstance(error, grpc.RpcError) else str(error))
        except Exception as error:  # Such as a full disk. The main thread raises it again.
            self.fault = error

    def run(self, worker_count: int) -> None:
        """Returns when all jobs have finished. A slow step is no loss; only silence is."""
        log.info("waiting for %d of the workers to register", worker_count)
        with self.changed:
            self.changed.wait_for(lambda: len(self.peers) >= worker_count)

        for turn in itertools.count():
            if self.fault is not None:
                raise self.fault

            with self.changed:
                if not self.waiting and not any(
                    peer.handles or peer.to_release for peer in self.peers
                ):
                    return
                for job in list(self.waiting):
                    self.place(job)
                if turn % 16 == 0:  # About three times a second.
                    self.explain_waiting()
                silent = [
                    peer
                    for peer in self.peers
                    if time.monotonic() - peer.last_heard > self.patience
                ]

            for peer in silent:
                self.lose(peer, "it sends no heartbeats")
            time.sleep(0.02)
