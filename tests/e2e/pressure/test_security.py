"""Tokens and certificates, on every method and route."""

import http.client
import re
import ssl
from contextlib import closing
from dataclasses import replace

import grpc
import pytest

from local_worker import ROOT
from polylora import Client, Tls, pb
from support.calls import Code, is_serving, prompt, run_program
from support.certificates import make_certificate, tls_flags
from support.golden import FIXTURES, start_fixture
from support.web import HTTP

TOKEN = "s3cret-token"
NAME = "acme-merger"
WRONG = [None, "", "Bearer ", "Bearer wrong", f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", TOKEN]
METHODS = [
    *(
        f"/polylora.v1.Worker/{name}"
        for name in pb.DESCRIPTOR.services_by_name["Worker"].methods_by_name
    ),
    "/grpc.reflection.v1.ServerReflection/ServerReflectionInfo",
    "/grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo",
]
PUBLIC_ROUTES = ["/health", "/metrics"]
ALL_ROUTES = re.findall(r'\{"(/\S+)"', (ROOT / "worker/http/routes.c").read_text())
ROUTES = [*(route for route in ALL_ROUTES if route not in PUBLIC_ROUTES), "/v1/models/a"]


@pytest.fixture(scope="module")
def issued(tmp_path_factory):
    folder = tmp_path_factory.mktemp("certificates")
    authority = make_certificate(folder, "authority")
    made = {name: make_certificate(folder, name, authority) for name in ("worker", "client")}
    stranger = make_certificate(folder, "stranger", make_certificate(folder, "other"))
    return made | {
        "stranger": replace(stranger, authority=authority.certificate),
        "anonymous": Tls(authority.certificate),
    }


def code_of_call(client, method, authorization=None):
    metadata = [] if authorization is None else [("authorization", authorization)]
    call = client.channel.stream_stream(method)(iter([b""]), metadata=metadata, timeout=60)
    try:
        list(call)
    except grpc.RpcError as error:
        return error.code()
    return Code.OK


def answer_of_route(worker, route, authorization=None, tls=None):
    host = worker.url.partition("://")[2]
    if tls is None:
        connection = http.client.HTTPConnection(host, timeout=60)
    else:
        context = ssl.create_default_context(cafile=tls.authority)
        if tls.certificate:
            context.load_cert_chain(tls.certificate, tls.key)
        connection = http.client.HTTPSConnection(host, timeout=60, context=context)

    is_get = route in PUBLIC_ROUTES or "models" in route or route == "/tokenizer_info"
    headers = {} if authorization is None else {"Authorization": authorization}
    with closing(connection):
        connection.request("GET" if is_get else "POST", route, None if is_get else "{}", headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def status_of_route(*arguments, **options):
    return answer_of_route(*arguments, **options)[0]


@pytest.mark.parametrize("over_tls", [False, True])
def test_a_token_guards_all_but_health_and_metrics(issued, tmp_path, over_tls):
    (tmp_path / "token").write_text(f"{TOKEN}\r\n")
    tls = issued["anonymous"] if over_tls else None
    options = {"token": TOKEN, "tls": tls, "adapters": "a"}

    if over_tls:
        flags = [*tls_flags(issued["worker"]), f"--token-file={tmp_path / 'token'}"]
    else:
        flags, options["environment"] = [], {"POLYLORA_TOKEN": TOKEN}

    with start_fixture("llama", HTTP, *flags, **options) as worker:
        assert (len(METHODS), len(ROUTES)) == (13, 17)
        for method in METHODS:
            assert {code_of_call(worker.client, method, each) for each in WRONG} == {
                Code.UNAUTHENTICATED
            }
            assert code_of_call(worker.client, method, f"bearer {TOKEN}") != Code.UNAUTHENTICATED
        for route in ROUTES:
            assert {status_of_route(worker, route, each, tls) for each in WRONG} == {401}
            assert status_of_route(worker, route, f"Bearer {TOKEN}", tls) in (200, 400)

        assert is_serving(worker.channel)
        assert [status_of_route(worker, route, tls=tls) for route in PUBLIC_ROUTES] == [200, 200]
        assert worker.client.info().adapters[0].name == "a"
    assert TOKEN not in worker.log


def start_with_secret_name(*flags, **options):
    adapter = f"--adapter={NAME}={FIXTURES / 'llama/adapters/a'}"
    return start_fixture("llama", HTTP, adapter, *flags, adapters=[], **options)


def use_secret_name(worker):
    """So that it is in every family of metrics."""
    list(worker.client.generate(prompt([5], adapter=NAME, max_tokens=2)))
    handle = worker.client.info().adapters[0].handle
    worker.client.step([pb.Row(adapter_handle=handle, tokens=[5])])


def test_no_route_names_an_adapter_without_the_token():
    with start_with_secret_name(token=TOKEN, environment={"POLYLORA_TOKEN": TOKEN}) as worker:
        use_secret_name(worker)

        for authorization in WRONG:
            for route in *PUBLIC_ROUTES, *ROUTES:
                assert NAME not in answer_of_route(worker, route, authorization)[1]
        assert answer_of_route(worker, f"/v1/models/{NAME}") == answer_of_route(
            worker, "/v1/models/b"
        )

        page = answer_of_route(worker, "/metrics", f"Bearer {TOKEN}")[1]
        assert f'running_lora_adapters="{NAME}"' in page
        assert f'polylora_adapter_step_tokens_total{{adapter="{NAME}"}} 1' in page


def test_metrics_name_adapters_only_to_a_trusted_certificate(issued):
    flags = [*tls_flags(issued["worker"]), f"--tls-client-ca={issued['client'].authority}"]

    with start_with_secret_name(*flags, tls=issued["client"]) as worker:
        use_secret_name(worker)
        for caller in "anonymous", "stranger", "client":
            status, page = answer_of_route(worker, "/metrics", tls=issued[caller])
            assert (status, NAME in page) == (200, caller == "client")


def test_the_operator_may_make_the_names_public():
    options = {"token": TOKEN, "environment": {"POLYLORA_TOKEN": TOKEN}}

    with start_with_secret_name("--public-adapter-metrics", **options) as worker:
        assert f'running_lora_adapters="{NAME}"' in answer_of_route(worker, "/metrics")[1]
        assert status_of_route(worker, "/v1/models") == 401


def test_client_certificates_guard_everything_but_the_probes(issued):
    flags = [*tls_flags(issued["worker"]), f"--tls-client-ca={issued['client'].authority}"]

    with start_fixture(
        "llama", HTTP, "--health=127.0.0.1:0", *flags, adapters="a", tls=issued["client"]
    ) as worker:
        for tls in None, issued["anonymous"], issued["stranger"]:
            with Client(worker.address, tls=tls) as client:
                assert {code_of_call(client, method) for method in METHODS} == {Code.UNAVAILABLE}
        assert Code.UNAVAILABLE not in {code_of_call(worker.client, method) for method in METHODS}

        for route in ROUTES:
            assert status_of_route(worker, route, tls=issued["anonymous"]) == 401
            assert status_of_route(worker, route, tls=issued["stranger"]) == 401
            assert status_of_route(worker, route, tls=issued["client"]) in (200, 400)
        assert status_of_route(worker, "/metrics", tls=issued["anonymous"]) == 200
        with pytest.raises((OSError, http.client.HTTPException)):
            status_of_route(worker, "/metrics")

        with Client(worker.wait_for_log(r"probes on (\S+)")[1]) as probe:
            assert is_serving(probe.channel)
            assert {code_of_call(probe, method) for method in METHODS} == {Code.UNIMPLEMENTED}


def test_unsound_settings_are_refused_before_anything_listens(issued, tmp_path):
    (tmp_path / "empty").write_text("\n")
    own = tls_flags(issued["worker"])
    cases = [
        (["--http=0.0.0.0:0"], "--insecure"),
        (["--grpc=[::]:0", *own], "--insecure"),
        (["--controller=controller.invalid:1", *own], "--controller-ca"),
        ([f"--token-file={tmp_path / 'empty'}"], "a token must be"),
        ([f"--token-file={tmp_path / 'none'}"], "No such file"),
        (own[:1], "go together"),
        ([own[0], f"--tls-key={issued['client'].key}"], "not the key"),
        ([own[0], f"--tls-key={issued['worker'].certificate}"], "no private key"),
        ([*own, f"--tls-client-ca={tmp_path / 'empty'}"], "no certificate"),
        ([f"--tls-client-ca={issued['worker'].authority}"], "needs --tls-cert"),
    ]

    for flags, words in cases:
        result = run_program("serve", "--model", tmp_path / "none", "--grpc=127.0.0.1:0", *flags)
        assert (result.returncode, "listening on" in result.stderr) == (1, False)
        assert words in result.stderr


def test_the_token_follows_a_kubernetes_volume(tmp_path):
    def publish(version, token):
        (tmp_path / version).mkdir()
        (tmp_path / version / "token").write_text(token)
        (tmp_path / "..new").symlink_to(version)
        (tmp_path / "..new").rename(tmp_path / "..data")

    def is_accepted(token):
        over_grpc = code_of_call(worker.client, "/polylora.v1.Worker/GetInfo", f"Bearer {token}")
        over_http = status_of_route(worker, "/v1/models", f"Bearer {token}")
        assert (over_grpc, over_http) in [(Code.OK, 200), (Code.UNAUTHENTICATED, 401)]
        return over_grpc == Code.OK

    publish("..1", "first-token")
    (tmp_path / "token").symlink_to("..data/token")

    with start_fixture("llama", HTTP, f"--token-file={tmp_path / 'token'}", adapters="") as worker:
        publish("..2", "")
        worker.wait_for_log("warning keeping the old token: .*token: a token must be")
        assert (is_accepted("first-token"), is_accepted("")) == (True, False)

        publish("..3", "other-token\n")
        worker.wait_for_log("using the new token")
        assert (is_accepted("first-token"), is_accepted("other-token")) == (False, True)
    assert not re.search("first-token|other-token", worker.log)
