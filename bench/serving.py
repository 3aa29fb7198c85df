"""The CPU's speed and memory, through gRPC. docs/performance.md gives the method."""

import argparse
import tempfile
from importlib.util import find_spec
from pathlib import Path

import generations
from chart import draw_chart
from conversations import measure_agents
from embeddings import measure_embeddings
from experts import measure_experts
from footprint import measure_footprint
from local_worker import BUILD, download_model
from quantized import measure_quantized
from recurrent import measure_recurrent
from report import Report
from speculation import measure_speculation
from steps import measure_contexts, measure_large, measure_steps
from workbench import Workbench, conclude, describe_machine

PARTS = [
    "memory",
    "generations",
    "agents",
    "steps",
    "contexts",
    "large",
    "experts",
    "recurrent",
    "quantized",
    "speculation",
    "embeddings",
]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    parser.add_argument("--llama-server", type=Path, metavar="PATH", help="a native build")
    parser.add_argument("--peft", action="store_true", help="also run the peers that use PyTorch")
    parser.add_argument("--device", default="cpu", help="such as cpu:avx2")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5, help="of generations; steps get more")
    parser.add_argument("--output", type=Path, default=BUILD / "bench", metavar="FOLDER")
    arguments = parser.parse_args()

    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part '{unknown.pop()}'; choose from {', '.join(PARTS)}")
    if arguments.rounds < 1 or arguments.threads < 1:
        parser.error("--rounds and --threads must be at least 1")
    if arguments.llama_server and not arguments.llama_server.is_file():
        parser.error(f"there is no program at {arguments.llama_server}")
    if arguments.peft and find_spec("peft") is None:
        parser.error("--peft needs the packages in requirements/reference.txt")
    return arguments


def measure(bench: Workbench, arguments: argparse.Namespace, report: Report) -> None:
    parts, rounds = arguments.parts or PARTS, arguments.rounds
    llama_server = arguments.llama_server and arguments.llama_server.resolve()

    with bench.start_worker([]) as worker:
        report.machine = f"{describe_machine(worker)}, {bench.threads} threads"
    print(report.machine)

    if "memory" in parts:
        measure_footprint(bench, report)
    if "generations" in parts:
        generations.measure_generations(bench, llama_server, arguments.peft, rounds, report)
        chart = arguments.output / "generations.svg"
        draw_chart(report.tables[generations.TITLE], report.machine, chart)
    if "agents" in parts:
        measure_agents(bench, llama_server, (rounds + 1) // 2, report)
    if "steps" in parts:
        measure_steps(bench, 8 * rounds, report)
    if "contexts" in parts:
        measure_contexts(bench, 8 * rounds, report)
    if "large" in parts:
        measure_large(bench, rounds, report)
    if "experts" in parts:
        measure_experts(bench, llama_server, rounds, report)
    if "recurrent" in parts:
        folder = arguments.output.resolve() / "recurrent"
        measure_recurrent(bench, folder, llama_server, (rounds + 1) // 2, report)
    if "quantized" in parts:
        measure_quantized(bench, llama_server, rounds, report)
    if "speculation" in parts:
        measure_speculation(bench, rounds, report)
    if "embeddings" in parts:
        measure_embeddings(bench, arguments.peft, rounds, report)

    report.skipped += [part for part in PARTS if part not in parts]
    report.skipped += [] if llama_server else ["llama.cpp, for want of --llama-server"]
    report.skipped += [] if arguments.peft else ["transformers and PEFT, for want of --peft"]


def main() -> None:
    arguments = parse_arguments()
    arguments.output.mkdir(parents=True, exist_ok=True)
    report = Report()

    with tempfile.TemporaryDirectory() as folder:
        bench = Workbench(Path(download_model()), Path(folder), arguments.threads, arguments.device)
        measure(bench, arguments, report)

    report.write(arguments.output / "results.json")
    print(f"\nThe results are in {arguments.output}\n")
    for name in report.skipped:
        print(f"skipped {name}")
    conclude([(str(target), target.is_met) for target in report.targets])


if __name__ == "__main__":
    main()
