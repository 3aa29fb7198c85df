"""Draws the whole generations as bars."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from generations import LLAMA, OURS, PEFT, WORKLOADS
from report import Measure

COLOURS = {OURS: "#0b6bcb", LLAMA: "#e08a1e", PEFT: "#9aa0a6"}


def draw_chart(measures: list[Measure], machine: str, path: Path) -> None:
    figure = Figure(figsize=(8, 5.5), layout="constrained")
    axes = figure.subplots()
    legend = {}

    for measure in measures:
        workload, contender = measure.name.split(": ")
        place = list(WORKLOADS).index(workload) + (list(COLOURS).index(contender) - 1) * 0.27
        spread = [[measure.median - min(measure.samples)], [max(measure.samples) - measure.median]]

        legend[contender] = bars = axes.barh(
            place, measure.median, 0.25, xerr=spread, color=COLOURS[contender], ecolor="#444444"
        )
        axes.bar_label(bars, fmt="%.0f", padding=4)

    axes.set_yticks(range(len(WORKLOADS)), list(WORKLOADS))
    axes.invert_yaxis()
    axes.set_xlabel("Tokens a second, with 64 in and 64 out: median and range")
    axes.set_title(f"SmolLM2-135M on {machine}", fontsize="medium")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(legend.values(), legend.keys(), loc="lower right", frameon=False)

    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "polylora"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
