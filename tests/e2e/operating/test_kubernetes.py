"""The manifests: their schemas, and a worker started as they would start it."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import kubernetes_validate
import numpy as np
import pytest
import yaml
from huggingface_hub.utils import filter_repo_objects
from safetensors.numpy import save_file

from local_worker import PROGRAM, ROOT, LocalWorker
from polylora import Client, pb
from support.calls import is_serving
from support.cuda import emulated, needs_emulation
from support.files import copy_fixture
from support.web import fetch

KUSTOMIZE = ["kustomize", "build"] if shutil.which("kustomize") else ["kubectl", "kustomize"]
pytestmark = pytest.mark.skipif(not shutil.which(KUSTOMIZE[0]), reason="kustomize is not installed")


def render(overlay):
    """By kind."""
    command = [*KUSTOMIZE, ROOT / "deploy/kubernetes" / overlay]
    text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return {manifest["kind"]: manifest for manifest in yaml.safe_load_all(text)}


@pytest.mark.parametrize("overlay", ["cpu", "gpu", "inference-pool"])
def test_the_schemas(overlay):
    manifests = render(overlay)
    pool = manifests.pop("InferencePool", None)  # Its schema is no part of Kubernetes.
    pod = manifests["Deployment"]["spec"]["template"]
    [worker] = pod["spec"]["containers"]
    ports = {port["name"]: port["containerPort"] for port in worker["ports"]}

    assert len(manifests) == 6
    for manifest in manifests.values():
        for version in "1.27", "1.37":
            kubernetes_validate.validate(manifest, version, strict=True)

    assert worker["resources"]["limits"]["memory"]
    assert manifests["Service"]["spec"]["selector"] == pod["metadata"]["labels"]
    assert all(
        ports[port["name"]] == port["port"] for port in manifests["Service"]["spec"]["ports"]
    )
    if overlay == "inference-pool":
        assert pool["spec"]["selector"]["matchLabels"] == pod["metadata"]["labels"]
        assert pool["spec"]["targetPorts"] == [{"number": ports["http"]}]


def render_the_docs_overlay(folder):
    [text] = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/deploying.md").read_text(), re.DOTALL)
    shutil.copytree(ROOT / "deploy/kubernetes", folder / "polylora/deploy/kubernetes")
    (folder / "mine").mkdir()
    (folder / "mine/kustomization.yaml").write_text(text)
    return render(folder / "mine")


def make_model_with_kv_of_qwen3(folder):
    """Qwen3-0.6B has 28 layers with 8 KV heads of 128. All else is tiny."""
    width, heads = 8, 8 * 128
    shapes = {"model.embed_tokens": (32, width), "model.norm": (width,)}
    for layer in range(28):
        parts = {
            **{f"self_attn.{name}_proj": (heads, width) for name in "qkv"},
            "self_attn.o_proj": (width, heads),
            **{f"mlp.{name}_proj": (width, width) for name in ("gate", "up", "down")},
            **{f"{name}_layernorm": (width,) for name in ("input", "post_attention")},
        }
        shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in parts.items()}

    tensors = {f"{name}.weight": np.ones(shape, np.float16) for name, shape in shapes.items()}
    save_file(tensors, folder / "model.safetensors")
    sizes = {"hidden_size": width, "intermediate_size": width, "vocab_size": 32, "head_dim": 128}
    counts = {"num_hidden_layers": 28, "num_attention_heads": 8, "max_position_embeddings": 40960}
    config = {"model_type": "llama", "tie_word_embeddings": True} | sizes | counts
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.unsanitized
def test_the_overlay_in_the_docs_fits_its_pod(tmp_path):
    manifests = render_the_docs_overlay(tmp_path)
    settings = manifests["ConfigMap"]["data"]
    [container] = manifests["Deployment"]["spec"]["template"]["spec"]["containers"]
    limit = int(container["resources"]["limits"]["memory"].removesuffix("Gi")) * 2**30
    weights = 2 * 596_000_000
    assert settings["MODEL_REPOSITORY"] == "Qwen/Qwen3-0.6B"

    make_model_with_kv_of_qwen3(tmp_path)
    program = ["prlimit", f"--data={limit - weights}", PROGRAM]
    with LocalWorker(tmp_path, program=program, environment=settings) as worker:
        assert worker.info().total_pages * 16 > 8192
        assert "has no more to spare" not in worker.log


def test_every_pod_downloads_the_same_commit(tmp_path):
    revisions = {
        manifests["ConfigMap"]["data"]["MODEL_REVISION"]
        for manifests in (render("cpu"), render_the_docs_overlay(tmp_path))
    }
    assert [bool(re.fullmatch("[0-9a-f]{40}", each)) for each in revisions] == [True, True]


def test_the_download_takes_what_is_read_and_no_more():
    [download] = render("cpu")["Deployment"]["spec"]["template"]["spec"]["initContainers"]
    read = ["config.json", "model-1-of-2.safetensors", "additional_chat_templates/tool_use.jinja"]
    others = ["consolidated.safetensors", "onnx/config.json", "model_fp8/model.safetensors"]

    def patterns(flag):
        return [each.removeprefix(flag) for each in download["args"] if each.startswith(flag)]

    taken = filter_repo_objects(
        read + others, allow_patterns=patterns("--include="), ignore_patterns=patterns("--exclude=")
    )
    assert list(taken) == read


def test_the_validator_notices_a_misspelt_field():
    deployment = render("cpu")["Deployment"]
    deployment["spec"]["template"]["spec"]["containers"][0]["livelinessProbe"] = {}

    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(deployment, "1.37", strict=True)


@pytest.fixture
def volumes():
    """The mounts, in a folder that another user can read."""
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        root.chmod(0o755)
        copy_fixture("llama/model", root / "model")
        copy_fixture("llama/adapters/a", root / "adapters/a")
        (root / "secrets").mkdir()
        (root / "secrets/token").write_text("abc")
        subprocess.run(["chmod", "-R", "a+rX", root], check=True)
        yield root


def as_the_pod_would(pod, root, program):
    """A copy of the program, under a seccomp filter, and as the pod's user if we are root."""
    *prefix, path = program
    for file in [path, *Path(path).parent.glob("emulation/libcublas.so*")]:
        if Path(file).is_file():
            shutil.copy(file, root)

    user = pod["securityContext"]["runAsUser"]
    demote = [shutil.which("setpriv"), f"--reuid={user}", f"--regid={user}", "--clear-groups"]
    deny = [sys.executable, ROOT / "tests/support/deny.py", "io_uring"]
    return [*prefix, *deny, *(demote if os.geteuid() == 0 else []), root / Path(path).name]


@pytest.mark.parametrize(
    ("overlay", "program"),
    [
        ("cpu", [PROGRAM]),
        pytest.param("gpu", emulated(), marks=needs_emulation),
        pytest.param("inference-pool", emulated(), marks=needs_emulation),
    ],
)
def test_a_worker_started_from_them_passes_their_probes(volumes, golden, overlay, program):
    manifests = render(overlay)
    pod = manifests["Deployment"]["spec"]["template"]["spec"]
    [container] = pod["containers"]
    fields = {"status.podIP": "127.0.0.1", "metadata.name": "polylora-0"}

    assert container["envFrom"] == [
        {"configMapRef": {"name": manifests["ConfigMap"]["metadata"]["name"]}}
    ]
    environment = manifests["ConfigMap"]["data"] | {
        each["name"]: fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
        for each in container["env"]
    }
    pause = int(container["lifecycle"]["preStop"]["exec"]["command"][1])
    assert pod["terminationGracePeriodSeconds"] > pause + int(environment["POLYLORA_DRAIN_TIMEOUT"])
    assert 0 < int(environment["POLYLORA_GRPC_CONNECTION_AGE"]) * 1.1 < pause  # With gRPC's jitter.
    assert f"--health=0.0.0.0:{container['livenessProbe']['grpc']['port']}" in container["args"]
    assert container["readinessProbe"]["grpc"]["port"] == container["livenessProbe"]["grpc"]["port"]

    arguments = " ".join(container["args"])
    arguments = re.sub(r"\$\((\w+)\)", lambda found: environment[found[1]], arguments)
    arguments = re.sub(r"0\.0\.0\.0:\d+", "127.0.0.1:0", arguments)
    for mount in container["volumeMounts"]:
        arguments = arguments.replace(f"={mount['mountPath']}", f"={volumes}{mount['mountPath']}")
    command, *flags = arguments.split()
    assert command == "serve"

    with LocalWorker(
        "replaced by the flags",
        *flags,
        program=as_the_pod_would(pod, volumes, program),
        environment=environment | {"LD_LIBRARY_PATH": str(volumes)},
        token="abc",
    ) as worker:
        with Client(worker.wait_for_log(r"probes on (\S+)")[1]) as kubelet:
            for probe in "livenessProbe", "readinessProbe":
                assert is_serving(kubelet.channel, container[probe]["grpc"]["service"])

        info = worker.client.info()
        assert (info.worker_id, info.address) == ("polylora-0", "127.0.0.1:50051")
        assert info.device.startswith(environment["POLYLORA_DEVICE"])
        assert "pread" in worker.log
        assert "is ignored" not in worker.log
        assert not re.search(r"Uid:\s+0\s", Path(f"/proc/{worker.process.pid}/status").read_text())

        row = golden["a"]
        prompt = pb.Prompt(tokens={"ids": row.tokens}, adapter="a", max_tokens=3, ignore_eos=True)
        assert [
            token for each in worker.client.generate(prompt) for token in each.tokens
        ] == row.greedy[:3]
        scaled_by = manifests["HorizontalPodAutoscaler"]["spec"]["metrics"][0]["pods"]["metric"][
            "name"
        ]
        page = fetch(worker, "/metrics")[1]
        assert f"\n{scaled_by} 0\n" in page
        assert ('running_lora_adapters="a"' in page) == (overlay == "inference-pool")

        worker.process.terminate()
        assert worker.process.wait(60) == 0
