"""The independent reference for embeddings, classifiers and rerankers, one input at a time."""

import torch
from peft import PeftModel
from sentence_transformers import SentenceTransformer
from transformers import AutoModel, AutoModelForSequenceClassification

# Without this, sentence-transformers puts every text through the tokenizer's chat template.
PLAIN_TEXT = {
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
    "module_output_name": "token_embeddings",
}


def with_adapter(model, adapter_folder):
    if adapter_folder is not None:
        model = PeftModel.from_pretrained(model, str(adapter_folder))
    return model.eval()


def load_classifier(model_folder, adapter_folder=None, **config):
    model = AutoModelForSequenceClassification.from_pretrained(
        model_folder, dtype=torch.float32, **config
    )
    return with_adapter(model, adapter_folder)


def load_headless(model_folder, adapter_folder=None):
    return with_adapter(
        AutoModel.from_pretrained(model_folder, dtype=torch.float32), adapter_folder
    )


def load_sentence_model(folder):
    """A folder that sentence-transformers saved. An adapter's config says where its base is."""
    return SentenceTransformer(str(folder), device="cpu", model_kwargs={"dtype": torch.float32})


@torch.no_grad()
def scores(model, tokens):
    """[labels], before any softmax."""
    return model(input_ids=torch.tensor([tokens]), use_cache=False).logits[0].numpy()


@torch.no_grad()
def last_hidden_state(model, tokens):
    return model(input_ids=torch.tensor([tokens]), use_cache=False).last_hidden_state[0, -1].numpy()


def embeddings(model, texts, **options):
    """[texts, dimensions]. Without batches there is no padding, which would shift positions."""
    return model.encode(texts, batch_size=1, **options)
