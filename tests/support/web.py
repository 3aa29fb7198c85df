"""Shorthand for a worker's HTTP side."""

import http.client
import json
from contextlib import closing

import openai
from prometheus_client.parser import text_string_to_metric_families

HTTP = "--http=127.0.0.1:0"


def openai_client(worker):
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(
        base_url=f"{worker.url}/v1", api_key="-", max_retries=0, http_client=direct
    )


def anthropic_client(worker, api_key="-", **options):
    import anthropic  # Few tests need it, and it is slow to import.

    direct = anthropic.DefaultHttpxClient(trust_env=False)
    return anthropic.Anthropic(
        base_url=worker.url, api_key=api_key, max_retries=0, http_client=direct, **options
    )


def connect(worker):
    return http.client.HTTPConnection(worker.url.removeprefix("http://"), timeout=120)


def fetch(worker, path, body=None, method=None, token=None):
    """The status and the text. A body that is not bytes is sent as JSON."""
    data = body if isinstance(body, bytes | None) else json.dumps(body)
    headers = {} if token is None else {"Authorization": f"Bearer {token}"}

    with closing(connect(worker)) as connection:
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def samples(worker, token=None):
    families = text_string_to_metric_families(fetch(worker, "/metrics", token=token)[1])
    return [sample for family in families for sample in family.samples]


def metric(worker, name, **labels):
    [value] = [
        sample.value
        for sample in samples(worker)
        if sample.name == name and labels.items() <= sample.labels.items()
    ]
    return value


def events(worker, path, body):
    """The chunks of a stream, as parsed JSON."""
    status, text = fetch(worker, path, body | {"stream": True})
    *chunks, done, nothing = text.split("\n\n")

    assert (status, done, nothing) == (200, "data: [DONE]", ""), text
    return [json.loads(chunk.removeprefix("data: ")) for chunk in chunks]
