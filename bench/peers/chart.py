"""The chart of all comparisons."""

from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.ticker import ScalarFormatter
from rows import Row, figure


def draw(rows: list[Row], path: Path) -> None:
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
