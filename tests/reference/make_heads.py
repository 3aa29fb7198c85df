"""Write tests/fixtures/heads with transformers, PEFT and sentence-transformers.

Run it as `./dev fixtures heads`. Each base has a folder with `model/`, `adapters/` and
`golden.json`. The golden file maps "base" and each adapter's name to some of these lists:

    hidden      text, tokens and values: the last token's hidden state, not normalised
    scores      text, tokens and values: the head's scores, before any softmax
    pairs       query, document, tokens and values: the same for a pair of texts
    yes_no      text, tokens, yes, no and value: the logit of token `yes` less that of token `no`
    embeddings  text, prompt_name and values: what SentenceTransformer.encode() gives

The weights are random, and the texts are model-written.
"""

import contextlib
import json
import shutil
import tempfile

import torch
from peft import LoraConfig, get_peft_model
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer.modules import Normalize, Pooling, Transformer
from tokenizers import processors
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
    PreTrainedTokenizerFast,
)

from reference import head_oracle, oracle
from reference.catalogue import QV, shape
from reference.random_models import CORPUS, make_tokenizer, perturb, randomize, seed_from
from support.golden import BASE
from support.heads import HEADS

VOCABULARY = 300
TEXTS = ["One model", "The quick brown fox jumps over the lazy dog.", "naïve café, привет мир 🙂"]
PADDED_TEXT = "every row</s></s>"
QUERY = "Who jumps?"
PROMPTS = {"query": "Query: ", "document": "Text: "}
CHAT_TEMPLATE = (
    "{% for message in messages %}<s>{{ message.role }}\n{{ message.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)


def write_base(auto_class, config, template="<s> $A", chat_template=None):
    model = auto_class.from_config(AutoConfig.for_model(**config | {"vocab_size": VOCABULARY}))
    randomize(model)
    model.to(torch.bfloat16).save_pretrained("model")

    tokenizer = make_tokenizer(VOCABULARY, CORPUS + ["yes", "no"] * 20)
    tokenizer.post_processor = processors.TemplateProcessing(
        template, f"{template} <s>:1 $B:1", [("<s>", 1), ("</s>", 2)]
    )
    roles = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "<unk>"}
    wrapped = PreTrainedTokenizerFast(tokenizer_object=tokenizer, **roles)
    wrapped.chat_template = chat_template
    wrapped.save_pretrained("model")


def lora(task):
    return LoraConfig(task_type=task, r=2, lora_alpha=4, target_modules=[*QV, "down_proj"])


def write_adapter(name, base, task):
    seed_from(name)
    model = get_peft_model(base, lora(task))
    with torch.no_grad():
        # transformers has drawn the new head before the seed was set.
        for key, parameter in model.named_parameters():
            if "score" in key and parameter.requires_grad:
                parameter.zero_()
    perturb(model)
    model.save_pretrained(f"adapters/{name}")
    return f"adapters/{name}"


def encode(*texts, **options):
    return AutoTokenizer.from_pretrained("model")(*texts, **options)["input_ids"]


def golden_of(function, model, texts):
    return [
        {"text": text, "tokens": encode(text), "values": function(model, encode(text)).tolist()}
        for text in texts
    ]


def golden_hidden(model):
    return {"hidden": golden_of(head_oracle.last_hidden_state, model, TEXTS)}


def golden_scores(model):
    golden = {"scores": golden_of(head_oracle.scores, model, [*TEXTS, PADDED_TEXT])}
    if model.config.num_labels == 1:
        golden["pairs"] = [
            {"query": QUERY, "document": text, "tokens": tokens}
            | {"values": head_oracle.scores(model, tokens).tolist()}
            for text, tokens in ((text, encode(QUERY, text)) for text in TEXTS)
        ]
    return golden


def golden_yes_no(model):
    (yes,), (no,) = (encode(word, add_special_tokens=False) for word in ("yes", "no"))
    rows = []
    for document in TEXTS:
        text = f"<s>{QUERY}\n{document}\n"
        tokens = encode(text, add_special_tokens=False)
        logits = oracle.logits(model, tokens)[-1]
        value = float(logits[yes] - logits[no])
        rows.append({"text": text, "tokens": tokens, "yes": yes, "no": no, "value": value})
    return {"yes_no": rows}


def golden_embeddings(folder):
    """A prompt_name of None stands for the folder's default prompt."""
    model = head_oracle.load_sentence_model(folder)
    rows = []
    for name in [None, *(name for name, prompt in model.prompts.items() if prompt)]:
        values = head_oracle.embeddings(model, TEXTS, prompt_name=name).tolist()
        rows += [
            {"text": text, "prompt_name": name, "values": row}
            for text, row in zip(TEXTS, values, strict=True)
        ]
    return {"embeddings": rows}


def classifier_adapter(name, saves_config=False, **config):
    config["ignore_mismatched_sizes"] = True
    base = head_oracle.load_classifier("model", **config)
    folder = write_adapter(name, base, "SEQ_CLS")
    if saves_config:
        base.config.save_pretrained(folder)
    return golden_scores(head_oracle.load_classifier("model", folder, **config))


def feature_adapter(name):
    folder = write_adapter(name, head_oracle.load_headless("model"), "FEATURE_EXTRACTION")
    return golden_hidden(head_oracle.load_headless("model", folder))


def sentence_model(
    mode, normalizes, include_prompt=True, transformer=head_oracle.PLAIN_TEXT, **options
):
    first = Transformer("model", max_seq_length=96, **transformer)
    pooling = Pooling(first.get_embedding_dimension(), mode, include_prompt)
    modules = [first, pooling, *([Normalize()] if normalizes else [])]
    return SentenceTransformer(modules=modules, device="cpu", **options)


def sentence_adapter(name, model):
    seed_from(name)
    model.add_adapter(lora("FEATURE_EXTRACTION"))
    perturb(model)
    model.save(f"adapters/{name}", create_model_card=False)
    return golden_embeddings(f"adapters/{name}")


def make_causal():
    """An ordinary chat model, with an adapter of each kind."""
    write_base(AutoModelForCausalLM, shape("llama"), chat_template=CHAT_TEMPLATE)
    generating = write_adapter("generating", oracle.load("model"), "CAUSAL_LM")
    mean = sentence_model("mean", False, False, prompts=PROMPTS, default_prompt_name="document")
    return {
        BASE: golden_hidden(head_oracle.load_headless("model"))
        | golden_yes_no(oracle.load("model")),
        "generating": golden_yes_no(oracle.load("model", generating)),
        "three-labels": classifier_adapter("three-labels", num_labels=3),
        "one-label": classifier_adapter("one-label", num_labels=1),
        "named-labels": classifier_adapter(
            "named-labels",
            saves_config=True,
            id2label={0: "spam", 1: "rude", 2: "urgent", 3: "privé"},
            problem_type="multi_label_classification",
            pad_token_id=2,
        ),
        "features": feature_adapter("features"),
        "sentence-mean": sentence_adapter("sentence-mean", mean),
        "sentence-last": sentence_adapter("sentence-last", sentence_model("lasttoken", True)),
        "sentence-chat": sentence_adapter(
            "sentence-chat", sentence_model("mean", True, transformer={}, prompts=PROMPTS)
        ),
    }


def make_sentence():
    """A whole model as sentence-transformers saves it: mean pooling, with a default prompt."""
    write_base(AutoModel, shape("llama"), "<s> $A </s>")
    model = sentence_model("mean", True, False, prompts=PROMPTS, default_prompt_name="query")
    with tempfile.TemporaryDirectory() as saved:
        model.save(saved, create_model_card=False)
        shutil.copytree(saved, "model", dirs_exist_ok=True)
    return {BASE: golden_embeddings("model") | golden_hidden(head_oracle.load_headless("model"))}


def write_json(path, value):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(value, ensure_ascii=False) + "\n")


def make_embedder():
    """Qwen3-Embedding's layout: no lm_head, no "model." before the tensors' names, a config that
    still says ForCausalLM, and the files of sentence-transformers 4."""
    write_base(AutoModel, shape("qwen3", head_dim=24, tie_word_embeddings=False), "$A </s>")
    folder = HEADS / "embedder/model"
    config = json.loads((folder / "config.json").read_text())
    paths = {"Transformer": "", "Pooling": "1_Pooling", "Normalize": "2_Normalize"}
    modes = ["cls_token", "mean_tokens", "max_tokens", "mean_sqrt_len_tokens", "lasttoken"]
    files = {
        "config.json": config | {"architectures": ["Qwen3ForCausalLM"]},
        "modules.json": [
            {
                "idx": at,
                "name": str(at),
                "path": path,
                "type": f"sentence_transformers.models.{kind}",
            }
            for at, (kind, path) in enumerate(paths.items())
        ],
        "1_Pooling/config.json": {"word_embedding_dimension": 40, "include_prompt": True}
        | {f"pooling_mode_{mode}": mode == "lasttoken" for mode in modes},
        "config_sentence_transformers.json": {
            "prompts": {"query": "Instruct: find it\nQuery:", "document": ""},
            "default_prompt_name": None,
            "similarity_fn_name": "cosine",
        },
    }
    for name, value in files.items():
        write_json(folder / name, value)
    return {
        BASE: golden_embeddings("model") | golden_hidden(head_oracle.load_headless("model")),
        "features": feature_adapter("features"),
    }


def make_classifier():
    """A *ForSequenceClassification base. Its adapters replace its head."""
    labels = {0: "negative", 1: "neutral", 2: "positive"}
    write_base(AutoModelForSequenceClassification, shape("llama", id2label=labels, pad_token_id=2))
    return {
        BASE: golden_scores(head_oracle.load_classifier("model")),
        "three-labels": classifier_adapter("three-labels"),
        "one-label": classifier_adapter("one-label", num_labels=1),
    }


def make_heads():
    shutil.rmtree(HEADS, ignore_errors=True)
    for make in make_causal, make_sentence, make_embedder, make_classifier:
        folder = HEADS / make.__name__.removeprefix("make_")
        folder.mkdir(parents=True)
        seed_from(folder.name)

        # The adapters record their base's path, which must not be this machine's.
        with contextlib.chdir(folder):
            write_json(folder / "golden.json", make())
        for card in folder.rglob("README.md"):
            card.unlink()
