"""A benchmark's results, as tables and as JSON."""

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path


@dataclass
class Measure:
    name: str
    unit: str
    samples: list[float] = field(default_factory=list)  # One for each round.
    floor_share: float | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    def ratio_to(self, other: "Measure") -> float:
        """The median of the rounds' own ratios, in which the host's slow changes cancel."""
        return statistics.median(a / b for a, b in zip(self.samples, other.samples, strict=True))

    def __str__(self) -> str:
        spread = f"{min(self.samples):.1f} - {max(self.samples):.1f}"
        share = f"{self.floor_share:.0%} of the floor" if self.floor_share else ""
        return f"{self.name:<50}{self.median:>9.1f} {self.unit:<9}{spread:>17}  {share}".rstrip()


@dataclass(frozen=True)
class Target:
    name: str
    value: float
    bound: float
    form: str = "{:.0%}"
    is_ceiling: bool = False

    @property
    def is_met(self) -> bool:
        return self.value <= self.bound if self.is_ceiling else self.value >= self.bound

    def __str__(self) -> str:
        value, bound = self.form.format(self.value), self.form.format(self.bound)
        return f"{self.name}: {value} (at {'most' if self.is_ceiling else 'least'} {bound})"


TIMES = "{:.2f}x"


@dataclass
class Report:
    machine: str = ""
    tables: dict[str, list[Measure]] = field(default_factory=dict)
    targets: list[Target] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def add_table(self, title: str, measures: list[Measure]) -> None:
        self.tables[title] = measures
        print(f"\n{title}", *measures, sep="\n  ", flush=True)

    def write(self, path: Path) -> None:
        tables = {
            title: [asdict(measure) | {"median": measure.median} for measure in measures]
            for title, measures in self.tables.items()
        }
        targets = [
            {"name": each.name, "value": each.value, "bound": each.bound, "is_met": each.is_met}
            for each in self.targets
        ]
        path.write_text(json.dumps(asdict(self) | {"tables": tables, "targets": targets}, indent=2))
