"""Measure stream-ctr beside its peers. Generated data is kept in .bench/."""

import argparse
import json
import os
import signal
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks import (
    accuracy,
    estimator,
    exploration,
    following,
    forgetting,
    growth,
    latency,
    live,
    opening,
    partitions,
    rank,
    replay,
    sampling,
    scale,
    service,
    sizing,
    startup,
    switching,
    trees,
    tune,
)
from benchmarks.report import BenchmarkError, Table, describe_machine, progress, render

BENCHMARKS = {
    "replay": replay,
    "growth": growth,
    "startup": startup,
    "rank": rank,
    "following": following,
    "opening": opening,
    "live": live,
    "partitions": partitions,
    "scale": scale,
    "latency": latency,
    "http": service,
    "switching": switching,
    "estimator": estimator,
    "sizing": sizing,
    "tune": tune,
    "sampling": sampling,
    "forgetting": forgetting,
    "exploration": exploration,
    "trees": trees,
}
ACCURACY = "accuracy"  # reads given logs, where the others generate theirs
NAMES = [*BENCHMARKS, ACCURACY]
DEFAULTS = [
    name
    for name in BENCHMARKS
    if name
    not in ("growth", "partitions", "scale", "sizing", "sampling", "forgetting", "exploration")
]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="|".join(NAMES),
        help=f"what to run (default: {' '.join(DEFAULTS)})",
    )
    sizes = ", ".join(f"{name} {module.EVENTS:,}" for name, module in BENCHMARKS.items())
    parser.add_argument("--events", type=int, metavar="N", help=f"events to learn ({sizes})")
    parser.add_argument(
        "--workload",
        action="append",
        choices=replay.WORKLOADS,
        help="for replay: which input, and may be repeated (default: all, each at "
        f"{replay.FEW_EVENTS:,} events and at {replay.OTHER_EVENTS:,} or more)",
    )
    parser.add_argument(
        "--data", type=Path, metavar="FOLDER", help=f"for {ACCURACY}: {accuracy.FOLDER_HELP}"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in NAMES]:
        parser.error(f"no benchmark {unknown[0]!r}. There are: {', '.join(NAMES)}")
    if arguments.events is not None and arguments.events < 1000:
        parser.error("--events should be at least 1000")
    if ACCURACY in arguments.names and arguments.data is None:
        parser.error(f"{ACCURACY} needs --data FOLDER, {accuracy.FOLDER_HELP}")
    if arguments.data is not None and not {ACCURACY, "trees"} & {*arguments.names}:
        parser.error(f"--data is only for {ACCURACY} and trees")
    if arguments.workload and "replay" not in (arguments.names or DEFAULTS):
        parser.error("--workload is only for replay")
    return arguments


def run(name: str, arguments: argparse.Namespace) -> Table | dict[str, Table]:
    if name == ACCURACY:
        return accuracy.run(arguments.data)
    if name == "replay":
        return replay.run(arguments.events, arguments.workload or list(replay.WORKLOADS))
    if name == "trees":
        return trees.run(arguments.events or trees.EVENTS, arguments.data)
    return BENCHMARKS[name].run(arguments.events or BENCHMARKS[name].EVENTS)


def main() -> None:
    arguments = parse_arguments()
    # The caller's settings would change what is measured, or name a model that is in use.
    for variable in [name for name in os.environ if name.startswith("STREAM_CTR_")]:
        del os.environ[variable]
    # Unwind on SIGTERM too, so that the services are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    machine = describe_machine()
    if not arguments.json:
        print("\n".join(f"{name}: {value}" for name, value in machine.items()))
    tables, failures = {}, {}
    for name in arguments.names or DEFAULTS:
        progress(f"Running {name}")
        try:
            made = run(name, arguments)
        except BenchmarkError as error:
            failures[name] = str(error)
            print(f"{name} failed: {error}", file=sys.stderr)
            continue
        for key, table in ({name: made} if isinstance(made, Table) else made).items():
            tables[key] = asdict(table)
            if not arguments.json:
                print(f"\n{render(table)}", flush=True)
    if arguments.json:
        print(json.dumps({"machine": machine, "benchmarks": tables, "failures": failures}))
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
