"""Generates polylora/v1 from the proto: when a wheel is built, or when this file is run."""

import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FOLDER = Path(__file__).parent

# Generated code refuses a library that is older than its generator, whether or not it needs a newer
# one. pyproject.toml states what it does need, and tests/install tries exactly those versions.
VERSION_CHECKS = {
    "worker_pb2.py": r"^_runtime_version\.ValidateProtobufRuntimeVersion\(.*?^\)\n",
    "worker_pb2_grpc.py": r"^GRPC_GENERATED_VERSION = .*?^    \)\n",
}


def remove_version_check(path: Path, pattern: str) -> None:
    code, count = re.subn(pattern, "", path.read_text("utf-8"), flags=re.MULTILINE | re.DOTALL)
    if count != 1:
        raise RuntimeError(f"{path} has no version check of the form that we know")
    path.write_text(code, "utf-8")


def generate() -> None:
    outputs = [f"--{kind}_out=." for kind in ("python", "pyi", "grpc_python")]
    command = [sys.executable, "-m", "grpc_tools.protoc", "-Ipolylora/v1=.", *outputs]
    subprocess.run([*command, "polylora/v1/worker.proto"], cwd=FOLDER, check=True)

    for name, pattern in VERSION_CHECKS.items():
        remove_version_check(FOLDER / "polylora/v1" / name, pattern)


class GenerateCode(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        generate()


if __name__ == "__main__":
    generate()
