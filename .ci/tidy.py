"""Run clang-tidy on each file of a build, unless it has passed with the same inputs before.

Usage: tidy.py BUILD_FOLDER PASSES_FOLDER. A file's inputs are clang-tidy's version and settings,
its compiler flags, and the content of everything that it includes.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

BUILD, PASSES = (Path(argument).resolve() for argument in sys.argv[1:])
TIDY = ["clang-tidy", "-p", ".", "--quiet", "--extra-arg=-UNDEBUG"]


def output_of(command: list[str]) -> str:
    return subprocess.run(command, cwd=BUILD, stdout=subprocess.PIPE, text=True, check=True).stdout


@cache
def content_digest(path: str) -> str:
    return hashlib.sha256((BUILD / path).read_bytes()).hexdigest()


@cache
def settings_of(folder: Path) -> str:
    version = output_of(["clang-tidy", "--version"]).splitlines()[0]
    return version + output_of([*TIDY, "--dump-config", str(folder / "any.c")])


def included_files(command: list[str]) -> list[str]:
    """Meson ends every command with its outputs, from -MD on, and then the source."""
    rule = output_of([*command[: command.index("-MD")], "-UNDEBUG", "-M", command[-1]])
    return shlex.split(rule.replace("\\\n", " "))[1:]


def inputs_digest(source: str, commands: list[list[str]]) -> str:
    inputs = [*TIDY, settings_of(Path(source).parent)]
    for command in commands:
        inputs += command + [content_digest(path) for path in included_files(command)]

    # A clone in another folder has the same inputs.
    text = "\n".join(inputs).replace(str(BUILD.parent), "")
    return hashlib.sha256(text.encode()).hexdigest()


def check(source: str, commands: list[list[str]]) -> str:
    earlier_pass = PASSES / f"tidy-{inputs_digest(source, commands)}"
    if earlier_pass.exists() and not os.environ.get("POLYLORA_RECHECK"):
        return "unchanged"

    result = subprocess.run([*TIDY, source], cwd=BUILD, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout, result.stderr, flush=True)
        return "failed"
    earlier_pass.touch()
    return "passed"


def main() -> None:
    commands = defaultdict(list)
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        if not entry["file"].startswith("proto/"):  # Generated.
            commands[entry["file"]].append(shlex.split(entry["command"]))

    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        outcomes = list(pool.map(check, commands, commands.values()))

    counts = (f"{kind} {outcomes.count(kind)}" for kind in ("passed", "unchanged", "failed"))
    print("clang-tidy's files:", ", ".join(counts))
    sys.exit("failed" in outcomes)


if __name__ == "__main__":
    main()
