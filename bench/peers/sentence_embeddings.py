"""sentence-transformers, set to give the last token's hidden state as the worker does."""

from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer

# Without this, a text would go through the model's chat template.
PLAIN_TEXT = {"text": {"method": "forward", "method_output_name": "last_hidden_state"}}


class SentenceEmbeddings:
    def __init__(self, model: Path, dtype: str, threads: int) -> None:
        torch.set_num_threads(threads)
        transformer = Transformer(
            str(model),
            model_kwargs={"dtype": dtype},
            modality_config=PLAIN_TEXT,
            module_output_name="token_embeddings",
        )
        pooling = Pooling(transformer.get_embedding_dimension(), pooling_mode="lasttoken")
        self.model = SentenceTransformer(modules=[transformer, pooling, Normalize()], device="cpu")

    def embed(self, texts: list[str]) -> NDArray[np.float32]:
        return np.asarray(self.model.encode(texts), dtype=np.float32)
