"""A worker with the real model. No library may reach anything else, or report on its use."""

import os

import pytest

from local_worker import DEMO_ADAPTERS, ROOT, LocalWorker, download_model

os.environ |= {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_TELEMETRY": "False",
    "OTEL_SDK_DISABLED": "true",
    "NO_PROXY": "127.0.0.1",
    "no_proxy": "127.0.0.1",
}


@pytest.fixture(scope="session", autouse=True)
def base_url():
    flags = "--http=127.0.0.1:0", f"--chat-template={ROOT / 'deploy/demo/tools.jinja'}"

    with LocalWorker(
        download_model(), *flags, f"--adapter=pirate={DEMO_ADAPTERS}/pirate"
    ) as worker:
        url = f"{worker.url}/v1"
        os.environ |= {"OPENAI_BASE_URL": url, "OPENAI_API_BASE": url, "OPENAI_API_KEY": "-"}
        yield url
