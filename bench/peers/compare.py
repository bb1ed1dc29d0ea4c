"""Measures sheaf beside its peers, and writes the tables and the chart of docs/performance.md.

Run it with `./dev bench --peers`. Its arguments are the build folder of all presets, and optionally the names of the
benchmarks to compare, in place of everything.
"""

import os
import sys
from importlib.metadata import version
from pathlib import Path

# One core for every side, before any library counts them.
CORES = os.sched_getaffinity(0)
os.sched_setaffinity(0, {max(CORES)})

import chart  # noqa: E402
import footprint  # noqa: E402
import pendulum  # noqa: E402
import rows  # noqa: E402
import workloads  # noqa: E402


def main(builds: Path, chosen: list[str]) -> None:
    out = builds / "peers"
    out.mkdir(exist_ok=True)
    programs = footprint.configure(builds / "cpu", out / "cpu")
    bench = workloads.Bench(builds / "release/bench/sheaf_bench", footprint.build(programs, "libtorch_workloads"), out)

    compared = []
    for name in chosen or [*workloads.TARGETS, "pendulum"]:
        print(f"peers: {name}", file=sys.stderr)
        if name == "pendulum":
            compared += pendulum.beside_rltools(builds / "release/examples", out)
        else:
            compared += bench.beside_peers(name)
        if name == "step/4096x256" and len(CORES) > 1:
            os.sched_setaffinity(0, CORES)
            compared.append(bench.two_replicas())
            os.sched_setaffinity(0, {max(CORES)})
    # Each part is shown and saved once it is measured, so that an interrupted run loses none.
    print(rows.comparison(compared), flush=True)
    if chosen:
        return
    chart.draw(compared, out / "performance.svg")

    has_cuda = "SHEAF_GPU_BACK_END:INTERNAL=cuda" in (builds / "release/CMakeCache.txt").read_text()
    cuda = footprint.configure(builds / "release", out / "cuda") if has_cuda else None
    versions = ", ".join(f"{name} {version(name)}" for name in ("torch", "jax", "tensordict", "rltools"))
    with (out / "performance.md").open("w") as report:
        print(f"{versions}.\n\n{rows.comparison(compared)}", file=report, flush=True)
        for measure in (bench.ceilings, bench.latency, bench.tenfold, lambda: footprint.footprint(programs, cuda)):
            part = measure()
            print(part, flush=True)
            print(part, file=report, flush=True)
    print(f"Saved performance.md and performance.svg in {out}")


if __name__ == "__main__":
    unknown = set(sys.argv[2:]) - {*workloads.TARGETS, "pendulum"}
    if unknown:
        sys.exit(f"peers: there is no comparison {min(unknown)}; there are pendulum, {', '.join(workloads.TARGETS)}")
    main(Path(sys.argv[1]), sys.argv[2:])
