"""The dashboard and the alerts, which promtool runs on a live worker's series."""

import json
import re
import shutil
import subprocess

import pytest
import yaml

from local_worker import ROOT
from polylora import pb
from support.calls import Code, generate, load, prompt, refused
from support.golden import start_fixture
from support.web import HTTP, fetch, samples

ALERTS = ROOT / "deploy/monitoring/alerts.yaml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((ROOT / "deploy/monitoring/dashboard.json").read_text())
WHERE = {"job": "polylora", "instance": "one"}
needs_promtool = pytest.mark.skipif(
    not shutil.which("promtool"), reason="promtool is not installed"
)


@pytest.fixture(scope="module")
def scraped():
    """Adapter "a" is served, every request for "b" is refused, and a load fails."""
    with start_fixture("llama", HTTP, "--served-model-name=base", adapters="ab") as worker:
        for _ in range(2):
            generate(worker, prompt([5] * 40, adapter="a", max_tokens=3, ignore_eos=True))
        with refused(Code.INVALID_ARGUMENT):
            generate(worker, prompt([], adapter="b"))
        with refused(Code.INVALID_ARGUMENT):
            load(worker, "c", files=pb.AdapterFiles(safetensors=b"no"))
        worker.step([pb.Row(adapter_handle=worker.handles()["a"], tokens=[5])])
        fetch(worker, "/health")
        return samples(worker)


def run_promtool(scraped, folder, expected):
    """The scraped work recurs each minute. `expected` has each query's count of series."""

    def series(name, labels, values):
        pairs = ",".join(f"{key}={json.dumps(value)}" for key, value in (labels | WHERE).items())
        return {"series": f"{name}{{{pairs}}}", "values": values}

    def values_of(sample):
        grows = sample.name.endswith(("_total", "_bucket", "_sum", "_count"))
        return f"{sample.value:f}+{sample.value * grows:f}x30"

    checks = [
        {
            "expr": f"count({query}) {'> bool 0' if count is None else 'or vector(0)'}",
            "eval_time": "30m",
            "exp_samples": [{"labels": "{}", "value": 1 if count is None else count}],
        }
        for query, count in expected.items()
    ]
    inputs = [series(each.name, each.labels, values_of(each)) for each in scraped]
    test = {"interval": "1m", "input_series": [*inputs, series("up", {}, "0+0x30")]}
    document = {"rule_files": [str(ALERTS)], "tests": [test | {"promql_expr_test": checks}]}
    (folder / "test.yaml").write_text(yaml.safe_dump(document))

    command = ["promtool", "test", "rules", folder / "test.yaml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@needs_promtool
def test_every_panel_has_data(scraped, tmp_path):
    queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
    filled = [
        re.sub(r"\$(job|adapter)", ".*", query.replace("$__rate_interval", "5m"))
        for query in queries
    ]

    assert len(filled) > 15
    run_promtool(scraped, tmp_path, {f"({query}) >= 0": None for query in filled})


@needs_promtool
def test_the_alerts_that_should_fire_do_and_no_others(scraped, tmp_path):
    firing = "PolyloraDown", "PolyloraAdapterErrors", "PolyloraAdapterLoadsFail"
    expected = {
        f'ALERTS{{alertname="{rule["alert"]}", alertstate="firing"}}': int(rule["alert"] in firing)
        for rule in RULES
    }
    run_promtool(scraped, tmp_path, expected | {'ALERTS{adapter="b"}': 1})


def test_the_quiet_alerts_read_series_that_exist(scraped):
    names = set(re.findall(r"polylora_\w+", " ".join(rule["expr"] for rule in RULES)))

    assert len(names) > 5
    assert names <= {sample.name for sample in scraped}


def test_vllms_names_have_our_figures_and_its_label(scraped):
    def key_of(sample):
        others = (value for name, value in sample.labels.items() if name != "model_name")
        return sample.name.removeprefix("vllm:"), *others

    values = {
        key_of(each): each.value for each in scraped if each.labels.get("model_name") == "base"
    }
    histograms = {
        "time_to_first_token_seconds": 2,
        "inter_token_latency_seconds": 4,
        "e2e_request_latency_seconds": 2,
        "request_time_per_output_token_seconds": 2,
        **{f"request_{stage}_time_seconds": 2 for stage in ("queue", "prefill", "decode")},
    }
    expected = {
        ("prompt_tokens_total",): 80,
        ("generation_tokens_total",): 7,
        ("prefix_cache_hits_total",): 32,
        ("request_success_total", "length"): 2,
        ("request_prompt_tokens_bucket", "20"): 0,
        ("request_prompt_tokens_bucket", "50"): 2,
        ("request_generation_tokens_sum",): 6,
        **{(f"{name}_count",): count for name, count in histograms.items()},
    }
    stages = sum(
        values[f"request_{stage}_time_seconds_sum",] for stage in ("queue", "prefill", "decode")
    )

    assert expected.items() <= values.items()
    assert stages == pytest.approx(values["e2e_request_latency_seconds_sum",])
