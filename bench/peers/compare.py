"""Measures sheaf beside its peers, and writes the tables and the chart of docs/performance.md.

Run it with `./dev bench --peers`. Its arguments are the build folder of all presets, and optionally the names of the
benchmarks to compare, in place of everything; or `ops`, and optionally a pattern for the names of the cases.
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
import ops  # noqa: E402
import pendulum  # noqa: E402
import replay  # noqa: E402
import rows  # noqa: E402
import updates  # noqa: E402
import workloads  # noqa: E402

NAMES = [*workloads.TARGETS, "replay", "pendulum", "updates"]


def main(builds: Path, chosen: list[str]) -> None:
    out = builds / "peers"
    out.mkdir(exist_ok=True)
    if chosen[:1] == ["ops"]:
        return ops.compare("cpu", [str(builds / "release/bench/time_ops")], out, "|".join(chosen[1:]))
    programs = footprint.configure(builds / "cpu", out / "cpu")
    bench = workloads.Bench(builds / "release/bench/sheaf_bench", footprint.build(programs, "libtorch_workloads"), out)

    compared, whole = [], ""
    for name in chosen or NAMES:
        print(f"peers: {name}", file=sys.stderr)
        if name == "pendulum":
            compared += pendulum.beside_rltools(builds / "release/examples", out)
        elif name == "replay":
            compared += replay.beside_torchrl(bench)
        elif name == "updates":
            print(whole := updates.compare(bench), flush=True)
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
        print(f"{versions}.\n\n{rows.comparison(compared)}\n{whole}", file=report, flush=True)
        for measure in (bench.ceilings, bench.latency, bench.tenfold, lambda: footprint.footprint(programs, cuda)):
            part = measure()
            print(part, flush=True)
            print(part, file=report, flush=True)
    print(f"Saved performance.md and performance.svg in {out}")


if __name__ == "__main__":
    unknown = set(sys.argv[2:]) - set(NAMES)
    if unknown and sys.argv[2] != "ops":
        sys.exit(f"peers: there is no comparison {min(unknown)}; there are ops, {', '.join(NAMES)}")
    main(Path(sys.argv[1]), sys.argv[2:])
