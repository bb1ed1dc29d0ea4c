"""One comparison, and the table and chart of them all."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.ticker import ScalarFormatter

ROUNDS = 10


@dataclass
class Row:
    title: str
    peer: str
    ours: float
    theirs: float
    target: float

    @property
    def ratio(self) -> float:
        return self.theirs / self.ours


def best_in_turns(*sides: Callable[[], float]) -> list[float]:
    """A shared machine's speed drifts, so the sides take turns, and each gets its best round."""
    rounds = [[side() for side in sides] for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(header: list[str], lines: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [header, ["---"] * len(header), *lines])


def comparison(rows: list[Row]) -> str:
    lines = [
        [row.title, figure(row.ours), f"{row.peer} {figure(row.theirs)}", f"{figure(row.ratio)}×"]
        + [f"{row.target:g}×" + ("" if row.ratio >= row.target else ", **missed**")]
        for row in rows
    ]
    return table(["Workload", "sheaf, µs", "Peer, µs", "Ratio", "Target"], lines)


def draw_chart(rows: list[Row], path: Path) -> None:
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "sheaf", "font.size": 9})
    chart, axes = plt.subplots(figsize=(9, 0.26 * len(rows) + 0.8), layout="constrained")
    labels = [f"{row.title} · {row.peer}".replace("`", "") for row in rows]
    colours = ["#2b6cb0" if row.ratio >= row.target else "#dd8a2e" for row in rows]
    axes.barh(labels, [row.ratio - 1 for row in rows], left=1, color=colours)
    axes.scatter([row.target for row in rows], labels, marker="|", s=160, color="black", zorder=3)
    for label, row in zip(labels, rows, strict=True):
        axes.text(1.08 * max(row.ratio, row.target), label, f"{figure(row.ratio)}×", va="center")
    axes.set(xscale="log", xlabel="The peer's time over sheaf's. A tick marks the target; orange misses it.")
    axes.set_xlim(min(0.8, *(0.8 * row.ratio for row in rows)), 2 * max(row.ratio for row in rows))
    axes.set_ylim(len(rows) - 0.4, -0.6)
    axes.xaxis.set_major_formatter(ScalarFormatter())
    axes.spines[["top", "right"]].set_visible(False)
    chart.savefig(path, metadata={"Date": None})
