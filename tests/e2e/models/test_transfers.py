"""How a download copes with tokens, busy hubs, broken connections, disks and other workers."""

import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

from local_worker import PROGRAM, LocalWorker
from support.calls import (
    wait_until,
)
from support.downloads import (
    FILES,
    MODEL,
    SIZE,
    WEIGHTS,
    assert_fails,
    assert_is_cached,
    download_with_huggingface_hub,
    run,
    starts_of,
)
from support.hub import TOKEN


def test_a_gated_model_says_what_to_do_and_the_token_stays_with_the_endpoint(
    hub, tmp_path, monkeypatch
):
    hub.gated.add(MODEL)
    assert_fails(run(), "gated", f"{hub.url}/{MODEL}", "put that account's token in HF_TOKEN")

    (tmp_path / "token").write_text(f"{TOKEN}\n")
    monkeypatch.setenv("HF_TOKEN", "hf_of_someone_else")
    result = run()
    assert_fails(result, "gated", "check that the token")
    assert "hf_of" not in result.stderr

    monkeypatch.delenv("HF_TOKEN")
    hub.renamed["old/name"] = MODEL
    hub.requests.clear()
    assert run(model="old/name").returncode == 0
    assert {(each.is_to_store, each.token) for each in hub.requests} == {
        (False, f"Bearer {TOKEN}"),
        (True, None),
    }


@pytest.mark.parametrize(
    "variables",
    [
        {"HUGGING_FACE_HUB_TOKEN": "hf_older"},
        {"HUGGING_FACE_HUB_TOKEN": "hf_older", "HF_TOKEN": "hf_newer"},
        {"HUGGING_FACE_HUB_TOKEN": "hf_older", "HF_TOKEN": ""},
        {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"},
        {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "on", "HF_TOKEN": "hf_newer"},
        {"HF_HUB_DISABLE_IMPLICIT_TOKEN": "0"},
    ],
)
def test_the_token_is_the_one_that_huggingface_hub_sends(hub, tmp_path, monkeypatch, variables):
    (tmp_path / "token").write_text("hf_saved")
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    download_with_huggingface_hub(MODEL, "README.md")
    [expected] = {each.token for each in hub.requests if each.file == "README.md"}

    hub.requests.clear()
    assert run().returncode == 0
    assert {each.token for each in hub.requests if not each.is_to_store} == {expected}


def test_the_token_follows_a_redirect_out_of_the_endpoints_path(hub, monkeypatch):
    hub.gated.add(MODEL)
    hub.prefix = "/mirror/hf"
    monkeypatch.setenv("HF_ENDPOINT", hub.url + hub.prefix)
    monkeypatch.setenv("HF_TOKEN", TOKEN)

    assert run().returncode == 0
    assert {each.token for each in hub.requests if each.is_to_store} == {None}


def test_the_token_follows_no_redirect_to_another_port(hub, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    hub.errors = [(307, {"Location": f"{hub.store_url}/{hub.commit}/config.json"})]

    assert_fails(run(), "does not answer as a hub does")
    assert [each.token for each in hub.requests] == [f"Bearer {TOKEN}", None]


def test_a_refusal_has_the_hubs_own_words_and_no_password(hub, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", hub.url.replace("//", "//user:made-up@"))
    hub.errors = [(403, {"X-Error-Message": "Your token has expired."})]

    result = run()
    assert_fails(result, hub.url, "Your token has expired.")
    assert "made-up" not in result.stderr


@pytest.mark.parametrize(
    "make_headers",
    [
        lambda: {"Retry-After": "2"},
        lambda: {"Retry-After": formatdate(time.time() + 6, usegmt=True)},
        lambda: {"RateLimit": '"resolvers";r=0;t=1', "RateLimit-Policy": '"fixed";q=9;w=300'},
    ],
    ids=["seconds", "date", "rate-limit"],
)
def test_a_429_is_waited_out(hub, make_headers):
    hub.errors = [(429, make_headers())]

    assert run().returncode == 0
    assert hub.requests[1].time - hub.requests[0].time > 1


def test_a_wait_of_hours_is_not_begun(hub):
    hub.errors = [(429, {"Retry-After": "7200"})]
    assert_fails(run(), "429", "a wait of 7200 s")


def test_dropped_connections_and_busy_servers_are_outlasted(hub):
    piece = SIZE // 7 + 1
    hub.tamper = lambda _, rest: rest[:piece]
    hub.errors = [(503, {}), (429, {})]

    assert run().returncode == 0
    assert starts_of(hub) == list(range(0, SIZE, piece))
    assert_is_cached(hub)


@pytest.mark.parametrize("has_ranges", [True, False])
def test_a_later_start_goes_on_from_where_one_gave_up(hub, has_ranges):
    hub.tamper = lambda _, rest: rest[: max(0, len(rest) - SIZE + 1000)]
    assert_fails(run(), WEIGHTS, "cannot download")
    assert hub.partial.stat().st_size == 1000

    hub.tamper, hub.has_ranges = (lambda _, rest: rest), has_ranges
    hub.requests.clear()
    assert run().returncode == 0
    assert starts_of(hub) == [1000]
    assert_is_cached(hub)


def test_a_wrong_hash_is_never_kept(hub):
    hub.tamper = lambda _, rest: rest[:-1] + bytes([rest[-1] ^ 1])
    assert_fails(run(), WEIGHTS, "hash")
    assert not hub.partial.with_suffix("").exists()

    hub.tamper = lambda _, rest: rest
    hub.partial.write_bytes(b"what a crash has left")
    assert run().returncode == 0
    assert_is_cached(hub)


def test_a_full_disk(hub):
    hub.partial.parent.mkdir(parents=True)
    hub.partial.symlink_to("/dev/full")
    assert_fails(run(), "No space left on device", "free 1 MiB", "HF_HOME")
    assert len(starts_of(hub)) == 1
    assert not (hub.repository / "refs/main").exists()

    hub.partial.unlink()
    assert run().returncode == 0
    assert_is_cached(hub)


def test_a_cache_that_cannot_be_written(hub):
    hub.cache.mkdir(mode=0o555)
    without_privilege = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    command = [*without_privilege, PROGRAM, "generate", f"--model={MODEL}", "a"]

    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert_fails(result, "Permission denied", "HF_HOME")


def hold_the_weights(hub):
    released = threading.Event()
    hub.tamper = lambda _, rest: released.wait(60) and rest
    return released


def test_two_workers_that_start_at_once_fetch_each_file_once(hub):
    released = hold_the_weights(hub)

    def both_want_the_weights():
        return sum(each.method == "HEAD" and each.file == WEIGHTS for each in hub.requests) == 2

    with ThreadPoolExecutor() as pool:
        starts = [pool.submit(LocalWorker, MODEL, "--kv-tokens=512") for _ in range(2)]
        try:
            wait_until(both_want_the_weights)
            time.sleep(0.3)
        finally:
            released.set()

    with starts[0].result() as first, starts[1].result() as second:
        assert "waiting for another process" in first.log + second.log
    assert hub.fetched() == sorted(FILES)
    assert_is_cached(hub)


def test_a_signal_ends_a_download(hub):
    released = hold_the_weights(hub)

    with subprocess.Popen([PROGRAM, "serve", f"--model={MODEL}", "--grpc=127.0.0.1:0"]) as process:
        try:
            wait_until(lambda: starts_of(hub))
            process.send_signal(signal.SIGTERM)
            assert process.wait(30) == 0
        finally:
            process.kill()
            released.set()
