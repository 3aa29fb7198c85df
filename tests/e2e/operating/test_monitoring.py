"""The dashboard and the alerts, which promtool runs on a live worker's series."""

import json
import re
import shutil
import subprocess
from collections import Counter

import pytest
import yaml

from local_worker import ROOT
from polylora import pb
from support.calls import Code, prompt, refused
from support.golden import start_fixture
from support.web import HTTP, fetch, samples

ALERTS = ROOT / "deploy/monitoring/alerts.yaml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
DASHBOARD = json.loads((ROOT / "deploy/monitoring/dashboard.json").read_text())
TOKEN = "made-up"
WHERE = {"job": "polylora", "instance": "one"}
needs_promtool = pytest.mark.skipif(
    not shutil.which("promtool"), reason="promtool is not installed"
)


@pytest.fixture(scope="module")
def scrapes():
    """By token. Adapter "a" is served, every request for "b" is refused, and a load fails."""
    options = {"adapters": "ab", "token": TOKEN, "environment": {"POLYLORA_TOKEN": TOKEN}}

    with start_fixture("llama", HTTP, "--served-model-name=base", **options) as worker:
        client = worker.client
        for _ in range(2):
            list(client.generate(prompt([5] * 40, adapter="a", max_tokens=3, ignore_eos=True)))
        with refused(Code.INVALID_ARGUMENT):
            list(client.generate(prompt([], adapter="b")))
        with refused(Code.INVALID_ARGUMENT):
            request = pb.LoadAdapterRequest(name="c", files=pb.AdapterFiles(safetensors=b"no"))
            worker.stub.LoadAdapter(request, metadata=[("authorization", f"Bearer {TOKEN}")])
        handles = {adapter.name: adapter.handle for adapter in client.info().adapters}
        client.step([pb.Row(adapter_handle=handles["a"], tokens=[5])])
        fetch(worker, "/health")
        return {token: samples(worker, token) for token in (TOKEN, None)}


@pytest.fixture
def scraped(scrapes):
    return scrapes[TOKEN]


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
@pytest.mark.parametrize("token", [TOKEN, None])
def test_every_panel_has_data(scrapes, tmp_path, token):
    queries = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
    filled = [
        re.sub(r"\$(job|adapter)", ".*", query.replace("$__rate_interval", "5m"))
        for query in queries
        if token or "step_tokens" not in query
    ]

    assert len(filled) > 15
    run_promtool(scrapes[token], tmp_path, {f"({query}) >= 0": None for query in filled})


@needs_promtool
@pytest.mark.parametrize(("token", "adapter"), [(TOKEN, "b"), (None, "(all)")])
def test_the_alerts_that_should_fire_do_and_no_others(scrapes, tmp_path, token, adapter):
    firing = "PolyloraDown", "PolyloraAdapterErrors", "PolyloraAdapterLoadsFail"
    expected = {
        f'ALERTS{{alertname="{rule["alert"]}", alertstate="firing"}}': int(rule["alert"] in firing)
        for rule in RULES
    }
    run_promtool(scrapes[token], tmp_path, expected | {f'ALERTS{{adapter="{adapter}"}}': 1})


@needs_promtool
def test_a_stale_adapter_raises_an_alert(scrapes, tmp_path):
    [gauge] = [each for each in scrapes[None] if each.name == "polylora_adapters_stale"]
    alert = 'ALERTS{alertname="PolyloraAdapterStale", alertstate="firing"}'

    run_promtool([gauge._replace(value=1)], tmp_path, {alert: 1})


def test_without_the_token_the_series_by_adapter_are_summed(scrapes):
    def sums_of(scrape):
        sums = Counter()
        for name, labels, value, *_ in scrape:
            if "adapter" in labels and "step_tokens" not in name:
                sums[name, labels.get("outcome"), labels.get("le")] += value
        return dict(sums)

    [listed] = [each for each in scrapes[None] if each.name == "vllm:lora_requests_info"]
    assert {each.labels.get("adapter") for each in scrapes[None]} == {None, "(all)"}
    assert listed.labels["running_lora_adapters"] == ""
    assert sums_of(scrapes[None]) == pytest.approx(sums_of(scrapes[TOKEN]))
    assert sums_of(scrapes[None])["polylora_adapter_prompt_tokens_total", None, None] == 80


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
