"""Which web pages may read the worker's responses, by the headers that a browser asks for."""

import json
from contextlib import closing

import pytest

from support.calls import run_program
from support.golden import start_fixture
from support.web import HTTP, connect

PAGE, OTHER_PAGE = "https://app.example", "http://localhost:5173"
STRANGERS = ["https://app.example.org", "http://app.example", "https://app.example:8443", "null"]
TOKEN = "s3cret"
AUTHORIZED = {"Authorization": f"Bearer {TOKEN}"}
ASKING = {
    "Access-Control-Request-Method": "POST",
    "Access-Control-Request-Headers": "authorization,content-type,x-stainless-lang",
}
BODY = {"prompt": "Hi", "max_tokens": 2}


@pytest.fixture(scope="module")
def guarded():
    environment = {"POLYLORA_TOKEN": TOKEN, "POLYLORA_CORS_ORIGIN": f"{PAGE},{OTHER_PAGE}"}
    with start_fixture("llama", HTTP, adapters=[], token=TOKEN, environment=environment) as worker:
        yield worker


def send(worker, method, headers, body=None, path="/v1/completions"):
    with closing(connect(worker)) as connection:
        connection.request(method, path, body and json.dumps(body), headers)
        response = connection.getresponse()
        response.read()
        return response.status, response.headers


def cors_headers(headers):
    return [name for name in headers if name.lower().startswith("access-control-")]


@pytest.mark.parametrize("origin", [PAGE, OTHER_PAGE])
@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages", "/v1/models"])
def test_a_preflight_needs_no_token(guarded, origin, path):
    status, headers = send(guarded, "OPTIONS", ASKING | {"Origin": origin}, path=path)

    assert (status, headers["Access-Control-Allow-Origin"]) == (204, origin)
    assert headers["Access-Control-Allow-Headers"] == ASKING["Access-Control-Request-Headers"]
    assert "POST" in headers["Access-Control-Allow-Methods"]
    assert set(headers.get_all("Vary")) == {"Origin", "Access-Control-Request-Headers"}
    assert "Access-Control-Allow-Credentials" not in headers


@pytest.mark.parametrize(
    ("more", "body", "expected"),
    [
        (AUTHORIZED, BODY, 200),
        (AUTHORIZED, BODY | {"stream": True}, 200),
        (AUTHORIZED, BODY | {"n": 0}, 400),
        (AUTHORIZED | {"Content-Length": str(1 << 30)}, None, 413),
        ({}, BODY, 401),
        (ASKING, BODY, 401),
    ],
)
def test_a_page_can_read_answers_streams_and_errors(guarded, more, body, expected):
    status, headers = send(guarded, "POST", more | {"Origin": PAGE}, body)

    assert (status, headers["Vary"]) == (expected, "Origin")
    assert headers["Access-Control-Allow-Origin"] == PAGE
    assert headers["Access-Control-Expose-Headers"] == "*"


@pytest.mark.parametrize("origin", [*({"Origin": each} for each in STRANGERS), {}])
def test_other_origins_are_allowed_nothing(guarded, origin):
    status, headers = send(guarded, "OPTIONS", ASKING | origin)
    assert (status, cors_headers(headers)) == (401, [])

    status, headers = send(guarded, "POST", AUTHORIZED | origin, BODY)
    assert (status, cors_headers(headers), headers["Vary"]) == (200, [], "Origin")


def test_no_origin_is_allowed_by_default():
    with start_fixture("llama", HTTP, adapters=[]) as worker:
        for method, body, expected in ("OPTIONS", None, 405), ("POST", BODY, 200):
            status, headers = send(worker, method, ASKING | {"Origin": PAGE}, body)
            assert (status, cors_headers(headers), headers["Vary"]) == (expected, [], None)


def test_a_star_allows_every_origin():
    with start_fixture("llama", HTTP, "--cors-origin=*", adapters=[]) as worker:
        status, headers = send(worker, "OPTIONS", ASKING | {"Origin": PAGE})
        assert (status, headers["Access-Control-Allow-Origin"]) == (204, "*")


@pytest.mark.parametrize(
    "origin", ["app.example", f"{PAGE}/", f"{PAGE}:443", "https://*.example", "https://", "null"]
)
def test_an_origin_that_could_never_match_is_refused(origin):
    result = run_program("serve", "--model=none", f"--cors-origin={origin}")
    assert (result.returncode, f"'{origin}' is neither" in result.stderr) == (1, True)
