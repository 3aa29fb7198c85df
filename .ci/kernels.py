"""List the CUDA kernels that a build has compiled, and check them for what no emulation can show.

Usage: kernels.py BUILD_FOLDER. It reads the build's own objects, and compiles nothing.
"""

import io
import json
import re
import struct
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.elffile import ELFFile

KIB = 1024

# Overlap saves time only if a kernel's block can start while this one's is still running. Only a
# launch knows its dynamic shared memory, so the size of the product's ring is stated here.
NEIGHBOUR = "stream_product"
NEIGHBOUR_DYNAMIC_SHARED = 105 * KIB
NEED_NOT_FIT = {
    NEIGHBOUR: "Two of them on one processor would leave another processor idle.",
    "attend_decode": "An H100 was fastest with a carve-out that has no room for it.",
    "attend_prefill": "It runs only in prefill, where a kernel takes far longer than its launch.",
    "lora_expand_gated": "An H100 was fastest with a carve-out that has no room for it.",
}

FORBIDDEN_INSTRUCTIONS = {
    r"\bld\.global\S*\.nc\b": "loads through the read-only cache, which may happen before its wait",
    r"\b(atom|red|cp\.reduce)\.\S*\.b?f(16|32|64)": "has a floating-point atomic",
    # The TMA's copies, which PTX calls cp.async.bulk, are another instruction and may have a hint.
    r"\bcp\.async\.c[ag]\S*\.L2::cache_hint": "has a hint that ptxas before 13.4.59 miscompiles",
}

# An H100's processor. Each of its four quarters has its own registers, and takes whole warps.
WARP = 32
QUARTERS = 4
REGISTERS = 65536
REGISTER_UNIT = 8
SHARED = 132 * KIB  # The carve-out that overlapping kernels ask for: see threads.cuh.
SHARED_UNIT = 128
RESERVED_SHARED = KIB  # For each block. An sm_90 cubin counts it as static shared memory.
THREADS = 2048

ARCHITECTURES = (90, 80)

# NVIDIA's numbers, in a fat binary and in a cubin's .nv.info section.
PTX_ENTRY = 1
SIZED_RECORD = 4
STACK_SIZE = 0x12
REGISTER_COUNT = 0x2F


@dataclass
class Usage:
    registers: int
    static_shared: int
    stack: int  # Spilled registers go there too.


@dataclass
class Kernel:
    title: str  # With its template's arguments.
    ptx: str  # Its own, and that of the functions which it calls.
    threads: int  # Its launch bound; 0 if it has none.
    has_dynamic_shared: bool
    usage: dict[int, Usage]  # By architecture.

    @property
    def name(self) -> str:
        return self.title.partition("<")[0]


def round_up(count: int, unit: int) -> int:
    return (count + unit - 1) // unit * unit


def objects_of(build: Path) -> list[Path]:
    """From meson's list, because the folder also keeps the objects of deleted files."""
    targets = json.loads((build / "meson-info/intro-targets.json").read_text())
    outputs = (Path(name) for target in targets for name in target["filename"])
    return [path for path in outputs if path.match("kernels/cuda/*.o")]


def fat_binary_of(path: Path) -> tuple[str, dict[int, ELFFile]]:
    """The object's PTX, and its cubin for each architecture."""
    section = ELFFile(io.BytesIO(path.read_bytes())).get_section_by_name(".nv_fatbin")
    if section is None:
        sys.exit(f"{path} has no device code")

    data = section.data()
    offset, size = struct.unpack_from("<6xHQ", data)
    end = offset + size
    ptx = b""
    cubins = {}

    while offset < end:
        kind, header_size, size, architecture = struct.unpack_from("<H2xIQ12xI", data, offset)
        content = data[offset + header_size : offset + header_size + size]
        offset += header_size + size

        if kind == PTX_ENTRY:
            ptx = content
        elif content.startswith(b"\x7fELF"):
            cubins[architecture] = ELFFile(io.BytesIO(content))

    if not re.match(rb"\s*\.version ", ptx) or not set(ARCHITECTURES) <= set(cubins):
        sys.exit(f"{path} lacks plain PTX, or a cubin for sm_80 or sm_90: nvcc needs --no-compress")
    return ptx.decode(), cubins


def attributes_of(cubin: ELFFile) -> dict[tuple[str, int], int]:
    """Register counts and stack sizes, by their function's symbol and their own number."""
    sections = {section.name: section for section in cubin.iter_sections()}
    symbols = list(sections[".symtab"].iter_symbols())  # type: ignore[attr-defined]
    data = sections[".nv.info"].data()
    attributes = {}
    offset = 0

    while offset < len(data):
        form, attribute, size = struct.unpack_from("<BBH", data, offset)
        if attribute in (REGISTER_COUNT, STACK_SIZE):
            symbol, value = struct.unpack_from("<II", data, offset + 4)
            attributes[symbols[symbol].name, attribute] = value
        offset += 4 + (size if form == SIZED_RECORD else 0)
    return attributes


def usages_of(cubin: ELFFile, architecture: int) -> dict[str, Usage]:
    attributes = attributes_of(cubin)
    reserved = RESERVED_SHARED if architecture >= 90 else 0
    usages = {}

    for symbol in (symbol for symbol, attribute in attributes if attribute == STACK_SIZE):
        shared = cubin.get_section_by_name(f".nv.shared.{symbol}")
        usages[symbol] = Usage(
            registers=attributes[symbol, REGISTER_COUNT],
            static_shared=max(shared["sh_size"] - reserved, 0) if shared is not None else 0,
            stack=attributes[symbol, STACK_SIZE],
        )
    return usages


def title_of(symbol: str) -> str:
    declaration = subprocess.check_output(["c++filt", "--no-params", symbol], text=True)
    return re.sub(
        r"\(anonymous namespace\)::|\((DType|Codes)\)|(?<=\d)u\b", "", declaration.strip()
    )


def with_callees(symbol: str, bodies: dict[str, str]) -> str:
    reached = [symbol]
    for caller in reached:
        reached += [name for name in bodies if name in bodies[caller] and name not in reached]
    return "".join(bodies[name] for name in reached)


def kernels_of(path: Path) -> Iterator[Kernel]:
    ptx, cubins = fat_binary_of(path)
    usages = {number: usages_of(cubins[number], number) for number in ARCHITECTURES}
    dynamic_arrays = re.findall(r"\.extern \.shared .* (\S+)\[\]", ptx)

    # A function's definition comes after any declaration of it, and so replaces it here.
    _, *parts = re.split(r"\.(?:entry|func)\s+(?:\(.*?\)\s*)?([\w$]+)", ptx)
    bodies = dict(zip(parts[::2], parts[1::2], strict=True))

    for symbol in re.findall(r"\.entry\s+([\w$]+)", ptx):
        code = with_callees(symbol, bodies)
        bound = re.search(r"\.maxntid (\d+)", code)
        yield Kernel(
            title=title_of(symbol),
            ptx=code,
            threads=int(bound[1]) if bound else 0,
            has_dynamic_shared=any(array in code for array in dynamic_arrays),
            usage={number: usages[number][symbol] for number in ARCHITECTURES},
        )


def footprint(kernel: Kernel) -> tuple[int, int, int]:
    """The registers, shared memory and threads that one block takes of an H100's processor."""
    usage = kernel.usage[90]
    registers = round_up(usage.registers, REGISTER_UNIT) * round_up(kernel.threads, QUARTERS * WARP)
    dynamic = NEIGHBOUR_DYNAMIC_SHARED if kernel.name == NEIGHBOUR else 0
    shared = usage.static_shared + dynamic + RESERVED_SHARED
    return registers, round_up(shared, SHARED_UNIT), round_up(kernel.threads, WARP)


def crowding_faults(kernel: Kernel, neighbours: list[Kernel]) -> Iterator[str]:
    limits = {"registers": REGISTERS, "bytes of shared memory": SHARED, "threads": THREADS}

    for index, (resource, limit) in enumerate(limits.items()):
        taken = max((footprint(neighbour)[index] for neighbour in neighbours), default=0)
        needed = footprint(kernel)[index]
        if taken + needed > limit:
            yield f"needs {needed:,} {resource}, and {NEIGHBOUR} leaves {limit - taken:,}"


def faults_of(kernel: Kernel, neighbours: list[Kernel]) -> Iterator[str]:
    for architecture, usage in kernel.usage.items():
        if usage.stack > 0:
            yield f"has {usage.stack} bytes of stack or spills on sm_{architecture}"
    for pattern, fault in FORBIDDEN_INSTRUCTIONS.items():
        if re.search(pattern, kernel.ptx):
            yield fault
    if "griddepcontrol.wait" not in kernel.ptx:
        yield "never waits for the kernel before it"
    if kernel.threads == 0:
        yield "has no __launch_bounds__"

    if kernel.name not in NEED_NOT_FIT:
        if kernel.has_dynamic_shared:
            yield "has dynamic shared memory, whose size this script does not know"
        yield from crowding_faults(kernel, neighbours)


def print_table(kernels: list[Kernel]) -> None:
    row = "{:<{width}}  {:>7}  {:>9}  {:>13}  {:>14}"
    width = max(len(kernel.title) for kernel in kernels)

    print("Pairs are for sm_90 and sm_80. Shared memory is in bytes.")
    headings = ("Kernel", "Threads", "Registers", "Static shared", "Dynamic shared")
    print(row.format(*headings, width=width))

    for kernel in kernels:
        registers = "/".join(str(usage.registers) for usage in kernel.usage.values())
        static = "/".join(str(usage.static_shared) for usage in kernel.usage.values())
        dynamic = "yes" if kernel.has_dynamic_shared else "no"
        print(row.format(kernel.title, kernel.threads, registers, static, dynamic, width=width))

    for name, reason in NEED_NOT_FIT.items():
        print(f"{name} need not fit beside {NEIGHBOUR}. {reason}")


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)

    objects = objects_of(Path(sys.argv[1]))
    if not objects:
        print("This build has no CUDA kernels.")
        return

    kernels = [kernel for path in objects for kernel in kernels_of(path)]
    kernels.sort(key=lambda kernel: kernel.title)
    print_table(kernels)

    neighbours = [kernel for kernel in kernels if kernel.name == NEIGHBOUR]
    unknown = set(NEED_NOT_FIT) - {kernel.name for kernel in kernels}
    faults = [f"{name} is named in this script, but is no kernel" for name in sorted(unknown)]
    for kernel in kernels:
        faults += [f"{kernel.title} {fault}" for fault in faults_of(kernel, neighbours)]

    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    try:
        main()
    except FileNotFoundError as error:
        sys.exit(f"{error.filename} is missing: run ./dev build first")
