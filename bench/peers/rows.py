"""One comparison, and the table of them all."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn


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


def cannot_run(reason: str) -> NoReturn:
    """The kit reads this status as a step that did not run."""
    print(reason)
    sys.exit(3)


def best_in_turns(*sides: Callable[[], float], rounds: int = 10) -> list[float]:
    """A shared machine's speed drifts, so the sides take turns, and each gets its best round."""
    turns = [[side() for side in sides] for _ in range(rounds)]
    return [min(times) for times in zip(*turns, strict=True)]


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table_line(cells: list[str]) -> str:
    return f"| {' | '.join(cells)} |\n"


def table_head(header: list[str]) -> str:
    return table_line(header) + table_line(["---"] * len(header))


def table(header: list[str], lines: list[list[str]]) -> str:
    return table_head(header) + "".join(map(table_line, lines))


def comparison(rows: list[Row]) -> str:
    lines = [
        [row.title, figure(row.ours), f"{row.peer} {figure(row.theirs)}", f"{figure(row.ratio)}×"]
        + [f"{row.target:g}×" + ("" if row.ratio >= row.target else ", **missed**")]
        for row in rows
    ]
    return table(["Workload", "sheaf, µs", "Peer, µs", "Ratio", "Target"], lines)
