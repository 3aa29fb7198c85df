#!/usr/bin/env python3
"""Generate the C code for the protos: `generate.py PROTOC OUTPUT_FOLDER`.

protobuf-c cuts strings at a NUL, so it is given copies in which every `string` is `bytes`. The
wire format is the same. The copies' package is `wire`, which keeps the C names short.

Reflection gets the real files' descriptors, and a list of the symbols in each.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).parent
REFLECTION = "grpc/reflection/v1/reflection.proto"
FILES = ["polylora/v1/worker.proto", "grpc/health/v1/health.proto", REFLECTION]


def symbols(source: str) -> Iterator[str]:
    """The full name of every service, method, message, enum and field."""
    source = re.sub(r"//.*", "", source)
    scope = re.findall(r"package ([\w.]+);", source)
    pattern = r"(service|message|enum|oneof) (\w+) \{|rpc (\w+)|(\w+) = \d+;|\}"

    for match in re.finditer(pattern, source):
        kind, block, method, field = match.groups()
        if name := block or method or field:
            yield ".".join([*filter(None, scope), name])
        else:
            scope.pop()
        if kind:
            # Members of these two belong to the scope around them.
            scope.append("" if kind in ("oneof", "enum") else block)


def describe(protoc: str, folder: Path, name: str, source: str) -> str:
    """One file's entry in the table of worker/rpc/methods/descriptors.h."""
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(source)
    subprocess.run([protoc, "-I.", "-oset.bin", name], cwd=folder, check=True)

    # The set has one field: a tag, a varint length, and then the file's descriptor.
    data = (folder / "set.bin").read_bytes()[1:]
    descriptor = data[next(index for index, byte in enumerate(data) if byte < 0x80) + 1 :]

    literal = "".join(f"\\{byte:03o}" for byte in descriptor)
    names = "".join(f'"{symbol}", ' for symbol in symbols(source))
    return f'{{"{name}", {{"{literal}", {len(descriptor)}}}, (const char *const[]){{{names}0}}}},\n'


def main() -> None:
    protoc, output = sys.argv[1], Path(sys.argv[2]).resolve()
    sources = {name: (ROOT / name).read_text() for name in FILES}

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)

        for name, source in sources.items():
            copy = re.sub(r"\bstring (\w+ = )", r"bytes \1", source)
            (folder / Path(name).name).write_text(re.sub(r"package [\w.]+;", "package wire;", copy))
            subprocess.run([protoc, f"--c_out={output}", Path(name).name], cwd=folder, check=True)

        sources[REFLECTION.replace("v1", "v1alpha")] = sources[REFLECTION].replace(
            "reflection.v1;", "reflection.v1alpha;"
        )
        entries = "".join(describe(protoc, folder, *item) for item in sources.items())

    (output / "descriptors.c").write_text(
        '#include "worker/rpc/methods/descriptors.h"\n'
        f"const ProtoFile proto_files[] = {{\n{entries}{{0}}}};\n"
    )


if __name__ == "__main__":
    main()
