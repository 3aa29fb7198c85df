"""Which files are fetched for a hub name that the cache lacks."""

import json
from pathlib import Path

import pytest
from huggingface_hub import (
    _CACHED_NO_EXIST,
    hf_hub_download,
    try_to_load_from_cache,
)
from huggingface_hub._tree_cache import TreeCacheEntry, write_tree_cache

from local_worker import LocalWorker
from support.calls import (
    Code,
    detokenize,
    generate,
    inspect,
    load,
    prompt,
    refused,
    render,
)
from support.downloads import (
    CLUTTER,
    FILES,
    MODEL,
    WEIGHTS,
    assert_fails,
    assert_is_cached,
    download_with_huggingface_hub,
    files_of,
    run,
)
from support.golden import BASE, FIXTURES, check_batch
from support.heads import golden_heads
from support.web import HTTP, fetch

ADAPTER = "some-one/sql"
TEMPLATE = "chat_template.jinja"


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


@pytest.mark.parametrize(("newer", "is_offline"), [(None, True), ("", True), ("0", False)])
def test_the_older_variable_for_offline(hub, monkeypatch, newer, is_offline):
    monkeypatch.setenv("TRANSFORMERS_OFFLINE", "1")
    if newer is not None:
        monkeypatch.setenv("HF_HUB_OFFLINE", newer)

    assert run().returncode == is_offline
    assert (hub.requests == []) == is_offline


def test_what_cannot_be_served_is_not_fetched(hub):
    experts = b'{"model_type": "qwen3_next", "num_experts": 8}'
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
    assert_fails(run(model="some-one/experts"), "in_proj_qkvz")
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
