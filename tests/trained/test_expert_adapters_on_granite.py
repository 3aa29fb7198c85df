"""A real mixture of experts with adapters that PEFT trains on it here. CI does not run this.

The model is 2.7 GB, and twice that in float32. The training texts are model-written.
"""

import gc

import pytest

from local_worker import LocalWorker
from support.golden import Expected, check_batch, relative_error, run_batch
from support.tool_loop import check_tool_loop
from support.web import HTTP

torch = pytest.importorskip("torch")
peft = pytest.importorskip("peft")
transformers = pytest.importorskip("transformers")
oracle = pytest.importorskip("reference.oracle")

MODEL = "ibm-granite/granite-3.1-1b-a400m-instruct"
STEPS = 3
POSITIONS = 8
EXPERTS = ["experts.gate_up_proj", "experts.down_proj"]

ADAPTERS = {
    "pirate": (
        {"r": 8, "target_modules": [], "target_parameters": EXPERTS},
        "Why is the sea salty? Arr, the rivers wash salt from the rocks, matey!",
    ),
    "json": (
        {"r": 4, "target_modules": ["q_proj"], "target_parameters": [*EXPERTS, "router.weight"]},
        'What is the capital of Peru? {"answer": "Lima", "sure": true}',
    ),
}
TEXTS = {
    "pirate": "Why is the sky blue? Arr, the air scatters the blue light of the sun, matey!",
    "json": 'What is the capital of France? {"answer": "Paris", "sure": true}',
    "": "One resident model serves many adapters, and every row of a batch picks its own.",
}


def train(base, config, tokens):
    torch.manual_seed(0)
    model = peft.get_peft_model(
        base, peft.LoraConfig(task_type="CAUSAL_LM", lora_alpha=16, **config)
    )
    optimizer = torch.optim.Adam([p for p in model.parameters() if p.requires_grad], lr=1e-3)
    ids = torch.tensor([tokens])

    for _ in range(STEPS):
        loss = model(ids, labels=ids, use_cache=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        print("loss:", loss.item())
    return model.eval()


@pytest.fixture(scope="module")
def trained(folder, tmp_path_factory):
    """The flags that load the adapters, and PEFT's logits for each row."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    base = oracle.load(folder)
    flags, rows = [], []

    def add_row(name, model):
        tokens = tokenizer.encode(TEXTS[name])
        rows.append(Expected(name, tokens, oracle.logits(model, tokens)[-POSITIONS:]))

    add_row("", base)
    for name, (config, text) in ADAPTERS.items():
        model = train(base, config, tokenizer.encode(text))
        path = tmp_path_factory.mktemp(name)
        model.save_pretrained(str(path))
        flags.append(f"--adapter={name}={path}")
        add_row(name, model)
        base = model.unload()

    del base, model
    gc.collect()
    return flags, rows


def test_two_adapters_and_the_base_in_one_pass(folder, trained):
    flags, rows = trained
    with LocalWorker(folder, "--kv-dtype=f32", "--kv-tokens=1024", *flags) as worker:
        print("largest error:", check_batch(worker, rows, 1e-4))


@pytest.fixture(scope="module")
def worker(folder, trained):
    with LocalWorker(folder, HTTP, "--kv-tokens=1024", *trained[0]) as started:
        yield started


def test_the_default_kv_type(worker, trained):
    rows = trained[1]
    errors = [
        relative_error(*pair)
        for row, logits in zip(rows, run_batch(worker, rows), strict=True)
        for pair in zip(logits, row.logits, strict=True)
    ]
    print("largest error:", max(errors), "median:", sorted(errors)[len(errors) // 2])
    assert all(error < 1e-2 for error in errors)


def test_the_model_holds_a_tool_loop(worker):
    check_tool_loop(worker)
