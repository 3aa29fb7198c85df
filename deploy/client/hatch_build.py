"""Generates polylora/v1 from the proto: when a wheel is built, or when this file is run."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FOLDER = Path(__file__).parent


def generate() -> None:
    outputs = [f"--{kind}_out=." for kind in ("python", "pyi", "grpc_python")]
    command = [sys.executable, "-m", "grpc_tools.protoc", "-Ipolylora/v1=.", *outputs]
    subprocess.run([*command, "polylora/v1/worker.proto"], cwd=FOLDER, check=True)


class GenerateCode(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        generate()


if __name__ == "__main__":
    generate()
