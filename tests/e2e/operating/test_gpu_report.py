"""The script behind `./dev gpu`, with stand-ins for the programs that it runs."""

import os
import re
import subprocess
from pathlib import Path

SCRIPT = Path(__file__).parents[3] / "bench/gpu/report.sh"


def run_report(folder, check, decode):
    programs = {
        "tests/gpu-check": check,
        "bench/gpu-decode": decode,
        "nvidia-smi": "echo 'Some Card, 580.1, 81559 MiB'",
    }
    for name, body in programs.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (folder / name).chmod(0o755)

    settings = {"PATH": f"{folder}:{os.environ['PATH']}", "POLYLORA_GPU_SECONDS": "12"}
    result = subprocess.run(
        [SCRIPT, folder, folder / "report"], env=os.environ | settings, capture_output=True
    )
    return result.returncode, (folder / "report").read_text()


def test_a_report_names_the_machine_and_the_commit(tmp_path):
    status, report = run_report(tmp_path, '[ "$1" -lt 2 ] || exit 77; echo "case $1"', "echo $1")

    assert status == 0
    assert re.match(r"Commit: \S+\n", report)
    assert "Some Card, 580.1, 81559 MiB" in report
    assert "case 0\ncase 1\n8b\n8b-int8\n8b-int4\nexperts\n1b\n" in report


def test_it_goes_on_after_a_failure_a_crash_and_a_hang(tmp_path):
    check = (
        "case $1 in 0) exit 1;; 1) kill -9 $$;; 2) exec sleep 60;; 3) echo fine;; *) exit 77;; esac"
    )
    status, report = run_report(tmp_path, check, 'echo "measured $1"; [ $1 != 8b ]')

    assert status == 1
    assert "FAILED: gpu-check 1 ended with status 137" in report
    assert "FAILED: gpu-check 2 ran out of time\nfine\n" in report
    assert "measured 1b" in report
    assert "a failure or a missed target: 4." in report


def test_without_a_gpu_nothing_is_measured(tmp_path):
    status, report = run_report(tmp_path, "echo 'cannot check'; exit 77", "echo measured")

    assert status == 1
    assert report.endswith("cannot check\n")
