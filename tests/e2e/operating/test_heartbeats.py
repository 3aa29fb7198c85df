"""Heartbeats that carry only changes, and new secrets on the way to the controller."""

import shutil
from contextlib import ExitStack

import pytest

from local_worker import PROGRAM
from polylora import pb
from support.calls import generate, load, prompt, unload
from support.certificates import make_certificate, tls_flags
from support.controllers import controller
from support.files import inline, make_variants
from support.golden import FIXTURES, start_fixture

ADAPTERS = FIXTURES / "llama/adapters"
ONLY_CHANGES = pb.Directive(heartbeat_ms=10, changes_only=True)


def by_name(adapters):
    return {adapter.name: adapter for adapter in adapters}


def follow(boss, known, worker):
    """Applies heartbeats until `known` is what the worker has. Gives the names that they had."""
    expected, mentioned = by_name(worker.info().adapters), set()

    while known != expected:
        heartbeat = boss.hear_whole()
        assert heartbeat.changes_only
        for name in heartbeat.removed_adapters:
            del known[name]
        known |= by_name(heartbeat.info.adapters)
        mentioned |= {*heartbeat.removed_adapters, *by_name(heartbeat.info.adapters)}
    return mentioned


def test_changes_add_up_to_what_the_worker_has(worker, tmp_path):
    make_variants(tmp_path, 3)
    two_fit = 2.5 * worker.info().adapters[0].size_bytes / 2**20
    flags = f"--adapter-dir={tmp_path}", f"--adapter-memory={two_fit}"

    with (
        controller() as boss,
        start_fixture("llama", f"--controller={boss.address}", *flags, adapters=[]) as own,
    ):
        assert not boss.hear_whole().changes_only
        boss.directives.put(ONLY_CHANGES)
        boss.hear_whole(lambda heartbeat: heartbeat.changes_only)
        boss.directives.put(pb.Directive())
        known = {}

        for name, changed in ("0", {"0"}), ("1", {"1"}), ("2", {"0", "2"}):
            load(own, name, path=name)
            assert follow(boss, known, own) == changed
        assert not known["0"].resident

        generate(own, prompt([5], adapter="0", max_tokens=1))
        assert follow(boss, known, own) == {"0", "1"}
        unload(own, "1")
        assert follow(boss, known, own) == {"1"}

        # The same weights with other end tokens.
        files = inline(tmp_path / "2")
        files.text_files.add(name="generation_config.json", contents=b'{"eos_token_id": [2, 7]}')
        load(own, "2", files=files, replace=True, temporary=True)
        assert follow(boss, known, own) == {"2"}
        assert 7 in known["2"].end_tokens


@pytest.mark.unsanitized
def test_a_large_catalogue_is_sent_once_for_each_connection():
    count = 4000
    flags = [f"--adapter-dir={ADAPTERS}", *(f"--adapter={number}=b" for number in range(count))]
    program = ["env", f"--chdir={ADAPTERS}", "prlimit", f"--data={2**30}", "--cpu=60", PROGRAM]

    with ExitStack() as stack:
        with controller() as first:
            flags.append(f"--controller={first.address}")
            worker = start_fixture("llama", *flags, adapters=[], program=program)
            stack.enter_context(worker)
            assert len(first.hear().adapters) == count

            first.directives.put(ONLY_CHANGES)
            assert first.hear_whole(lambda heartbeat: heartbeat.changes_only).ByteSize() < 1000
            load(worker, "new", path="b")
            assert list(by_name(first.hear(lambda info: info.adapters).adapters)) == ["new"]

        with controller(first.address) as released:
            released.directives.put(pb.Directive(heartbeat_ms=10))
            for _ in range(3):
                heartbeat = released.hear_whole()
                assert (heartbeat.changes_only, len(heartbeat.info.adapters)) == (False, count + 1)


def test_the_next_connection_to_the_controller_has_the_new_secrets(tmp_path):
    old, new = (make_certificate(tmp_path, name) for name in ("old", "new"))
    own, next_own = make_certificate(tmp_path, "own", old), make_certificate(tmp_path, "next", new)
    token, trusted = tmp_path / "token", tmp_path / "trusted"
    token.write_text("first")
    shutil.copy(old.certificate, trusted)
    flags = f"--token-file={token}", f"--controller-ca={trusted}", *tls_flags(own)

    with ExitStack() as stack:
        with controller(tls=make_certificate(tmp_path, "boss", old)) as boss:
            flags += (f"--controller={boss.address}",)
            worker = stack.enter_context(start_fixture("llama", *flags, adapters=[]))
            boss.hear()
            assert boss.metadata["authorization"] == "Bearer first"

            token.write_text("second")
            shutil.copy(next_own.certificate, own.certificate)
            shutil.copy(next_own.key, own.key)
            shutil.copy(new.certificate, trusted)

        with controller(boss.address, make_certificate(tmp_path, "successor", new)) as successor:
            assert successor.hear().address == worker.address
            assert successor.metadata["authorization"] == "Bearer second"
