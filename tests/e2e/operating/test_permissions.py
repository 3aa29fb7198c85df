"""Files that the worker's user may not read, as when PEFT has saved them with mode 0600."""

import os

import pytest

from local_worker import PROGRAM
from support.calls import Code, generate, load, prompt, refused
from support.files import ADAPTER_CONFIG, ADAPTER_WEIGHTS, copy_fixture
from support.golden import start_fixture
from support.web import HTTP, fetch

WITHOUT_PRIVILEGE = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]
UNPRIVILEGED = [*(WITHOUT_PRIVILEGE if os.geteuid() == 0 else []), PROGRAM]


@pytest.mark.parametrize("name", [ADAPTER_WEIGHTS, ADAPTER_CONFIG, "chat_template.jinja"])
def test_an_unreadable_file_is_the_workers_fault_until_it_is_mended(tmp_path, golden, name):
    folder = copy_fixture("llama/adapters/a", tmp_path / "a")
    (folder / "chat_template.jinja").write_text("own")
    (folder / name).chmod(0o200)
    flags = HTTP, f"--adapter-dir={tmp_path}"
    words = name, "Permission denied", "mode 0200", "chmod a+r"

    with start_fixture("llama", *flags, adapters=[], program=UNPRIVILEGED) as worker:
        for path, body in (
            ("/v1/completions", {"model": "a", "prompt": "a"}),
            ("/v1/load_lora_adapter", {"lora_name": "b", "lora_path": "a"}),
        ):
            code, answer = fetch(worker, path, body)
            assert code == 500
            assert all(word in str(answer) for word in words), answer
        with refused(Code.INTERNAL, *words):
            load(worker, "b", path="a")
        with refused(Code.INTERNAL, *words):
            generate(worker, prompt([5], adapter="a"))
        with refused(Code.PERMISSION_DENIED, "--adapter-dir"):
            load(worker, "b", path="..")

        (folder / name).chmod(0o644)
        row = golden["a"]
        [answer] = generate(worker, prompt(row.tokens, adapter="a", max_tokens=3, ignore_eos=True))
        assert answer.tokens == row.greedy[:3]
