"""Editing copies of the fixtures' files."""

import json
import os
import shutil
import time

import ml_dtypes  # noqa: F401 (teaches NumPy bfloat16)
from safetensors.numpy import load_file, save_file

from polylora import pb
from support.golden import FIXTURES

ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
ABSENT = object()
LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12345\n"


def copy_fixture(path, destination):
    return shutil.copytree(FIXTURES / path, destination)


def edit_json(path, **fields):
    merged = json.loads(path.read_text()) | fields
    path.write_text(
        json.dumps({key: value for key, value in merged.items() if value is not ABSENT})
    )


def backdate(path):
    """A worker would wait until a model's new file has gone unwritten for a second."""
    os.utime(path, (time.time() - 2,) * 2)


def edit_tensors(path, change):
    """`change` gets the dict of tensors, and edits it or returns another."""
    tensors = {name: tensor.copy() for name, tensor in load_file(path).items()}
    result = change(tensors)
    save_file(result if isinstance(result, dict) else tensors, path)
    backdate(path)


def rename_tensors(path, rename):
    edit_tensors(path, lambda tensors: {rename(name): value for name, value in tensors.items()})


def edit_header(path, change):
    """`change` edits the parsed header of a safetensors file."""
    data = path.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    change(header)
    path.write_bytes(with_length(json.dumps(header).encode()) + data[end:])


def with_length(header):
    return len(header).to_bytes(8, "little") + header


def respell_json(path):
    """The same config with a byte-order mark, CRLF, reversed keys and a null."""
    fields = dict(reversed(json.loads(path.read_text()).items())) | {"some_new_field": None}
    path.write_bytes(
        b"\xef\xbb\xbf" + json.dumps(fields, indent="\t").replace("\n", "\r\n").encode()
    )


def inline(folder):
    return pb.AdapterFiles(
        config_json=(folder / ADAPTER_CONFIG).read_bytes(),
        safetensors=(folder / ADAPTER_WEIGHTS).read_bytes(),
    )


def make_variants(folder, count):
    """Adapters "0", "1" and so on, which are as large as "a" and differ in their alpha."""
    for number in range(count):
        path = copy_fixture("llama/adapters/a", folder / str(number))
        edit_json(path / ADAPTER_CONFIG, lora_alpha=5 + 3 * number)


def make_activated(path, destination, invocation):
    """An activated LoRA's tensors are those of an ordinary one."""
    folder = copy_fixture(path, destination)
    edit_json(folder / ADAPTER_CONFIG, alora_invocation_tokens=invocation)
    return folder
