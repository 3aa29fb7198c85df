"""LangChain's vector store finds documents by the embeddings of the real model."""

import json
from pathlib import Path

import pytest
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import OpenAIEmbeddings

from local_worker import LocalWorker, download_model

# Each query has its document. The texts are model-written.
DOCUMENTS = {
    "How do I make bread?": "Knead the dough, let it rise, and bake the loaf for forty minutes.",
    "Which planet is the biggest?": "Nothing that orbits the Sun is larger than Jupiter.",
    "Who won the football match?": "The home team scored two late goals and took the cup.",
    "Why does my program crash?": "A null pointer in the code causes a segmentation fault.",
}


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    """A chat model's last token is not trained for search, but a weighted mean of all will do."""
    folder = tmp_path_factory.mktemp("model")
    for path in Path(download_model()).iterdir():
        (folder / path.name).symlink_to(path)
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode": "weightedmean"}))

    with LocalWorker(folder, "--http=127.0.0.1:0", "--served-model-name=search") as started:
        yield started


@pytest.mark.parametrize("dimensions", [None, 256])
def test_each_query_finds_its_document(worker, dimensions):
    # With its length check, LangChain would send the token ids of OpenAI's tokenizer.
    embeddings = OpenAIEmbeddings(
        model="search",
        base_url=f"{worker.url}/v1",
        api_key="-",
        dimensions=dimensions,
        check_embedding_ctx_length=False,
    )
    store = InMemoryVectorStore.from_texts(list(DOCUMENTS.values()), embeddings)

    found = {query: store.similarity_search(query, k=1)[0].page_content for query in DOCUMENTS}
    assert found == DOCUMENTS
    assert len(embeddings.embed_query("Hi")) == (dimensions or 576)
