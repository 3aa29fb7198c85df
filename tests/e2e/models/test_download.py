"""Hub names that the cache lacks, against a hub of our own."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from pathlib import Path

import pytest
from huggingface_hub import (
    _CACHED_NO_EXIST,
    hf_hub_download,
    scan_cache_dir,
    try_to_load_from_cache,
)
from huggingface_hub._tree_cache import TreeCacheEntry, write_tree_cache

from local_worker import PROGRAM, LocalWorker
from support.calls import (
    Code,
    detokenize,
    generate,
    inspect,
    load,
    prompt,
    refused,
    render,
    run_program,
    wait_until,
)
from support.golden import BASE, FIXTURES, check_batch
from support.heads import golden_heads
from support.hub import TOKEN, etag_of, start_hub
from support.web import HTTP, fetch

MODEL = "some-one/tiny"
WEIGHTS = "model.safetensors"
ADAPTER = "some-one/sql"
TEMPLATE = "chat_template.jinja"
VARIABLES = """HF_HUB_OFFLINE TRANSFORMERS_OFFLINE HF_HUB_CACHE HUGGINGFACE_HUB_CACHE HF_TOKEN
    HUGGING_FACE_HUB_TOKEN HF_TOKEN_PATH HF_HUB_DISABLE_IMPLICIT_TOKEN"""
CLUTTER = {"README.md": b"a", "pytorch_model.bin": b"b", "consolidated.safetensors": b"c"}


def files_of(fixture):
    folder = FIXTURES / fixture
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


FILES = files_of("llama/model")
SIZE = len(FILES[WEIGHTS])


@pytest.fixture
def hub(tmp_path, monkeypatch):
    for variable in VARIABLES.split():
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.chdir(tmp_path)

    with start_hub() as started:
        monkeypatch.setenv("HF_ENDPOINT", started.url)
        started.commit = started.publish(MODEL, FILES | CLUTTER)
        started.cache = tmp_path / "hub"
        started.repository = started.cache / "models--some-one--tiny"
        started.partial = (
            started.repository / f"blobs/{etag_of(WEIGHTS, FILES[WEIGHTS])}.incomplete"
        )
        yield started


def run(*flags, model=MODEL):
    return run_program("generate", f"--model={model}", "--max-tokens=1", *flags, "a")


def assert_fails(result, *words):
    assert result.returncode == 1
    assert all(word in result.stderr for word in words), result.stderr


def assert_is_cached(hub):
    """By huggingface_hub's own reading of the cache."""
    for name, content in FILES.items():
        path = hf_hub_download(MODEL, name, cache_dir=hub.cache, local_files_only=True)
        assert Path(path).read_bytes() == content
    assert scan_cache_dir(hub.cache).warnings == []
    assert not hub.partial.exists()


def starts_of(hub):
    return [each.start for each in hub.requests if each.is_to_store]


def test_a_model_and_an_adapter_are_fetched_once_and_no_more_of_them_than_is_needed(hub, golden):
    adapter = files_of("llama/adapters/a")
    hub.publish(ADAPTER, adapter | CLUTTER)

    for expected in sorted([*FILES, *adapter]), []:
        hub.requests.clear()
        with LocalWorker(MODEL, "--adapter=a=some-one/sql", "--kv-tokens=512") as worker:
            check_batch(worker, [golden["a"], golden[""]], 1e-4)
        assert hub.fetched() == expected
    assert hub.requests == []
    assert_is_cached(hub)


def test_shards_and_a_model_without_a_tokenizer(hub):
    hub.publish("some-one/shards", files_of("llama-tied-sharded/model"))

    for has_asked in True, False:
        hub.requests.clear()
        with LocalWorker("some-one/shards", "--kv-tokens=512"):
            assert bool(hub.requests) == has_asked
    assert inspect("some-one/shards") == inspect(FIXTURES / "llama-tied-sharded/model")


@pytest.mark.parametrize("missing", ["tokenizer.json", WEIGHTS])
def test_what_another_tool_has_left_out_is_added(hub, missing):
    assert run().returncode == 0
    link = hub.repository / "snapshots" / hub.commit / missing
    link.resolve().unlink()
    hub.requests.clear()

    assert run().returncode == 0
    assert hub.fetched() == [missing]
    assert_is_cached(hub)


def download_with_huggingface_hub(repository, *names):
    """In a process of its own, since the library reads its variables as it is imported."""
    lines = [f"hf_hub_download({repository!r}, {name!r})" for name in names]
    script = "\n".join(["from huggingface_hub import hf_hub_download", *lines])
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)


def publish_adapter(hub, **others):
    """It has a template of its own. Gives its commit."""
    return hub.publish(ADAPTER, files_of("llama/adapters/a") | {TEMPLATE: b"own"} | others)


def cache_as_peft_does(*others):
    download_with_huggingface_hub(ADAPTER, *files_of("llama/adapters/a"), *others)


def adapters_template(source=ADAPTER):
    flags = f"--adapter=a={source}", "--chat-template={{ 'base' }}", "--kv-tokens=512"
    with LocalWorker(FIXTURES / "llama/model", *flags) as worker:
        tokens = render(worker, [{"role": "user", "content": "a"}], adapter="a").tokens
        return detokenize(worker, tokens)


def run_with_adapter(source=ADAPTER):
    return run(f"--adapter=a={source}", model=FIXTURES / "llama/model")


def is_marked_absent(hub, name):
    return try_to_load_from_cache(ADAPTER, name, cache_dir=hub.cache) is _CACHED_NO_EXIST


def test_an_adapter_that_peft_has_cached_gets_its_other_files_from_the_same_commit(hub):
    publish_adapter(hub)
    cache_as_peft_does()
    publish_adapter(hub, **{TEMPLATE: b"newer"})

    for expected in [TEMPLATE], []:
        hub.requests.clear()
        assert adapters_template() == "own"
        assert hub.fetched() == expected
    assert hub.requests == []
    assert is_marked_absent(hub, "tokenizer.json")


def test_a_model_that_lacks_only_a_small_file_gets_it(hub):
    download_with_huggingface_hub(MODEL, *FILES.keys() - {"generation_config.json"})
    hub.requests.clear()

    assert run().returncode == 0
    assert hub.fetched() == ["generation_config.json"]


def test_a_model_that_transformers_has_cached_gets_its_sentence_transformers_files(hub):
    files = files_of("heads/sentence/model")
    cached = {"config.json", WEIGHTS, "tokenizer.json", "tokenizer_config.json"}
    hub.publish("some-one/embedder", files)
    download_with_huggingface_hub("some-one/embedder", *cached)
    row = golden_heads("sentence")[BASE]["embeddings"][0]

    for expected in sorted(Path(name).name for name in files.keys() - cached), []:
        hub.requests.clear()
        with LocalWorker("some-one/embedder", "--kv-dtype=f32", "--kv-tokens=512") as worker:
            assert worker.client.embed([row["text"]])[0] == pytest.approx(row["values"], abs=1e-4)
        assert hub.fetched() == expected


def test_without_the_hub_an_unknown_pooling_refuses_only_embeddings(hub, monkeypatch):
    assert run().returncode == 0
    [note] = hub.repository.glob(".no*/*/modules.json")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    with LocalWorker(MODEL, "--kv-tokens=512") as worker:
        assert len(worker.client.embed(["a"])) == 1

    note.unlink()
    with LocalWorker(MODEL, "--kv-tokens=512") as worker:
        assert len(generate(worker, prompt([5], max_tokens=1))[0].tokens) == 1
        with refused(Code.FAILED_PRECONDITION, "modules.json", "hub in reach"):
            worker.client.embed(["a"])


def test_a_snapshot_that_may_not_be_whole_is_refused_without_the_hub(hub, monkeypatch):
    commit = publish_adapter(hub)
    cache_as_peft_does()
    snapshot = hub.cache / "models--some-one--sql/snapshots" / commit

    hub.errors = [(400, {})]
    assert_fails(run_with_adapter(), "the cache lacks", str(snapshot), "answers 400")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert_fails(run_with_adapter(), "the cache lacks", str(snapshot), "HF_HUB_OFFLINE")
    assert adapters_template(snapshot) == "base"


def test_what_hf_download_has_fetched_is_served_offline(hub, monkeypatch):
    commit = publish_adapter(hub, **{".gitattributes": b"*"})
    cache_as_peft_does(TEMPLATE, ".gitattributes")
    repository = hub.cache / "models--some-one--sql"
    snapshot = repository / "snapshots" / commit

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert adapters_template() == "own"

    # Its newer versions list the commit's files, which also shows what a filter has left out.
    write_tree_cache(repository, commit, dict.fromkeys(hub.files[commit], TreeCacheEntry(1, "a")))
    (snapshot / TEMPLATE).rename(snapshot / "aside")
    assert_fails(run_with_adapter(), f"the cache lacks {TEMPLATE}")

    (snapshot / "aside").rename(snapshot / TEMPLATE)
    (snapshot / ".gitattributes").unlink()
    monkeypatch.delenv("HF_HUB_OFFLINE")
    hub.requests.clear()
    assert adapters_template() == "own"
    assert hub.requests == []


def test_one_404_from_a_proxy_loses_no_file(hub):
    publish_adapter(hub)
    hub.hidden[TEMPLATE] = [{}]

    assert adapters_template() == "own"
    assert hub.hidden[TEMPLATE] == []


@pytest.mark.parametrize("headers", [{}, {"X-Error-Code": "EntryNotFound"}])
def test_only_the_hubs_own_404_marks_a_file_absent(hub, monkeypatch, headers):
    publish_adapter(hub)
    hub.hidden[TEMPLATE] = [headers] * 9
    assert run_with_adapter().returncode == 0
    assert not is_marked_absent(hub, TEMPLATE)

    # Some mirrors never say more, and what they have given is served offline.
    with monkeypatch.context() as changed:
        changed.setenv("HF_HUB_OFFLINE", "1")
        assert run_with_adapter().returncode == 0

    hub.hidden.clear()
    assert adapters_template() == "own"


def test_an_adapters_subfolder_and_revision(hub, golden):
    def in_folder(folder, name):
        files = files_of(f"llama/adapters/{name}") | {TEMPLATE: name.encode()}
        return {f"{folder}{file}": content for file, content in files.items()}

    commit = hub.publish(ADAPTER, in_folder("", "a") | in_folder("runs/step-9/", "b"))
    hub.publish(ADAPTER, in_folder("", "b") | in_folder("old/", "a"), "refs/pr/1")

    for a, b in (
        ("", "/runs/step-9"),
        ("/old/@refs/pr/1", "@refs/pr/1"),
        (f"@{commit}", "@refs/pr/1"),
    ):
        flags = f"--adapter=a={ADAPTER}{a}", f"--adapter=b={ADAPTER}{b}", "--kv-tokens=512"
        with LocalWorker(FIXTURES / "llama/model", *flags) as worker:
            check_batch(worker, [golden["a"], golden["b"]], 1e-4)

    hub.requests.clear()
    assert adapters_template(f"{ADAPTER}/runs/step-9") == "b"
    assert hub.requests == []
    cached = hf_hub_download(
        ADAPTER, TEMPLATE, subfolder="runs/step-9", cache_dir=hub.cache, local_files_only=True
    )
    assert Path(cached).read_text() == "b"
    assert is_marked_absent(hub, "runs/step-9/tokenizer.json")

    for source in f"{ADAPTER}/../../x", f"{ADAPTER}/runs//x", f"{ADAPTER}@../x", f"{ADAPTER}@":
        assert_fails(run_with_adapter(source), source)
    assert hub.requests == []
    assert_fails(run_with_adapter(f"{ADAPTER}/new"), "new/adapter_config.json")
    assert_fails(run_with_adapter(f"{ADAPTER}@v9"), "no such revision")


def test_a_second_subfolder_leaves_the_first_at_its_commit(hub):
    def publish(template):
        files = files_of("llama/adapters/a") | {TEMPLATE: template}
        hub.publish(ADAPTER, {f"{sub}/{name}": files[name] for sub in "xy" for name in files})

    publish(b"first")
    assert adapters_template(f"{ADAPTER}/x") == "first"
    publish(b"second")
    assert [adapters_template(f"{ADAPTER}/{sub}") for sub in "yx"] == ["first", "first"]


def test_modelopts_own_file_is_fetched(hub):
    files = files_of("quantized/modelopt/model")
    config = json.loads(files["config.json"])
    del config["quantization_config"]
    hub.publish("some-one/fp8", files | {"config.json": json.dumps(config).encode()})

    with LocalWorker("some-one/fp8", "--kv-tokens=512"):
        assert inspect("some-one/fp8") == inspect(FIXTURES / "quantized/modelopt/model")


def test_revisions(hub):
    config = json.loads(FILES["config.json"]) | {"max_position_embeddings": 99}
    commit = hub.publish(MODEL, FILES | {"config.json": json.dumps(config).encode()}, "refs/pr/1")

    for revision, context in ("refs/pr/1", 99), (commit, 99), ("main", 256), (hub.commit, 256):
        with LocalWorker(MODEL, f"--revision={revision}", "--kv-tokens=512") as worker:
            assert worker.info().max_context == context
    assert hub.fetched().count(WEIGHTS) == 1

    assert_fails(run("--revision=v9"), "no such revision")
    assert_fails(run("--revision=../../x"), "no branch, tag or commit")
    assert_fails(run("--revision=main", model=FIXTURES / "llama/model"), "is a path")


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


@pytest.mark.parametrize(("newer", "is_offline"), [(None, True), ("", True), ("0", False)])
def test_the_older_variable_for_offline(hub, monkeypatch, newer, is_offline):
    monkeypatch.setenv("TRANSFORMERS_OFFLINE", "1")
    if newer is not None:
        monkeypatch.setenv("HF_HUB_OFFLINE", newer)

    assert run().returncode == is_offline
    assert (hub.requests == []) == is_offline


def test_what_cannot_be_served_is_not_fetched(hub):
    experts = b'{"model_type": "mixtral", "num_local_experts": 8}'
    hub.publish("some-one/experts", FILES | {"config.json": experts})
    hub.publish("some-one/pickled", {"config.json": FILES["config.json"], **CLUTTER})
    hub.publish(
        "some-one/sly",
        {
            "config.json": FILES["config.json"],
            "model.safetensors.index.json": b'{"weight_map": {"a": "../../x"}}',
        },
    )

    assert_fails(run(model="no-one/nothing"), "no-one/nothing", "check the name", "HF_TOKEN")
    assert_fails(run(model="some-one/experts"), "mixture of experts")
    assert_fails(run(model="some-one/pickled"), "safetensors")
    assert_fails(run(model="some-one/sly"), "a file in this folder")
    assert WEIGHTS not in hub.fetched()
    assert_fails(run(f"--adapter=a={MODEL}"), "adapter_config.json", "PEFT adapter")


def test_nothing_but_a_flag_asks_the_hub(hub, tmp_path, monkeypatch):
    hub.publish("some-one/sql", files_of("llama/adapters/a"))
    (tmp_path / "adapters").mkdir()

    with LocalWorker(
        FIXTURES / "llama/model", HTTP, "--adapter-dir=adapters", "--kv-tokens=512"
    ) as worker:
        with refused(Code.NOT_FOUND):
            load(worker, "sql", path="some-one/sql")
        with refused(Code.NOT_FOUND):
            generate(worker, prompt([5], adapter="some-one/sql"))
        assert fetch(worker, "/v1/completions", {"model": "some-one/sql", "prompt": "a"})[0] == 404

    assert not inspect(MODEL)["accepted"]
    assert_fails(run("--adapter=a=adapters/sqk", model=FIXTURES / "llama/model"), "adapters/sqk")
    monkeypatch.setenv("HF_HUB_OFFLINE", "TRUE")
    assert_fails(run(), "HF_HUB_OFFLINE")
    assert hub.requests == []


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
