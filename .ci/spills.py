"""Check that the x86 float products keep their sums in registers. A spilt one costs a third.

The tiles that unpack quantised weights are left out: the tallest of them do spill.

Usage: spills.py BUILD_FOLDER. It reads the build's own objects, and compiles nothing.
"""

import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

# For each instruction set, the sums of its largest tile, in registers.
LARGEST_TILES = {"avx2": 12, "avx512": 24}

INSTRUCTION = re.compile(r"^\s*([0-9a-f]+):\t(?:(?:cs|ds|data16) )*(.*)", re.MULTILINE)
JUMP = re.compile(r"j\w+\s+([0-9a-f]+) <")
MULTIPLY_ADD = re.compile(r"vfmadd\d+ps")
UNPACKING = re.compile(r"vpmovsxbd")
STORE_TO_STACK = re.compile(r"vmov\w+\s+%[yz]mm\d+,.*\(%r[sb]p\)")

Loop = list[tuple[int, str]]  # Each instruction, with its address.


def innermost_loops(listing: str) -> Iterator[Loop]:
    """The runs of instructions that have one jump, from their end to their start."""
    run: Loop = []

    for address, text in INSTRUCTION.findall(listing):
        run.append((int(address, 16), text))
        if jump := JUMP.match(text):
            start = int(jump[1], 16)
            if run[0][0] <= start <= run[-1][0]:
                yield [(at, text) for at, text in run if at >= start]
            run = []


def count(pattern: re.Pattern[str], loop: Loop) -> int:
    return sum(pattern.match(text) is not None for _, text in loop)


def faults_of(path: Path, largest_tile: int) -> Iterator[str]:
    command = ["objdump", "--disassemble", "--no-show-raw-insn", str(path)]
    loops = innermost_loops(subprocess.check_output(command, text=True))
    tiles = [
        loop
        for loop in loops
        if count(MULTIPLY_ADD, loop) >= largest_tile and not count(UNPACKING, loop)
    ]

    print(f"{path} has {len(tiles)} loops of {largest_tile} multiply-adds or more.")
    if not tiles:
        yield f"{path} has no tile's loop that this script can find"
    for loop in tiles:
        if spills := count(STORE_TO_STACK, loop):
            yield f"{path}: the loop at {loop[0][0]:#x} stores {spills} vectors on the stack"


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    if platform.machine() != "x86_64":
        print("This build has no x86 kernels.")
        return

    faults: list[str] = []
    for name, largest_tile in LARGEST_TILES.items():
        path = Path(sys.argv[1]) / f"kernels/libsimd_{name}.a.p/cpu_simd_product.c.o"
        faults += faults_of(path, largest_tile)
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
