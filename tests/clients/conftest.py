"""A worker with the real model. No library may reach anything else, or report on its use."""

import os
from typing import Literal

import pytest

from local_worker import ROOT, LocalWorker, download_model

# The caller's own settings and keys are for real providers.
for name in [name for name in os.environ if name.startswith(("OPENAI_", "ANTHROPIC_"))]:
    del os.environ[name]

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


@pytest.fixture(scope="module")
def readme_worker():
    """The README's `./dev serve`, on ports that are free."""
    with (
        LocalWorker(download_model(), "--http=127.0.0.1:0", program=[ROOT / "dev"]) as worker,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("OPENAI_BASE_URL", f"{worker.url}/v1")
        patch.setenv("OPENAI_API_BASE", f"{worker.url}/v1")
        patch.setenv("OPENAI_API_KEY", "-")
        patch.setenv("ANTHROPIC_BASE_URL", worker.url)
        patch.setenv("ANTHROPIC_API_KEY", "-")
        yield worker


@pytest.fixture
def get_weather():
    def get_weather(city: Literal["Oslo", "Paris"]) -> str:
        """Give the weather in a city."""
        cities.append(city)
        return f"It is snowing in {city}."

    cities = get_weather.cities = []
    yield get_weather
    assert cities, "the tool was never called"
