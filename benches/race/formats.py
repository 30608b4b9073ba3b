"""Times `freshet run` on the same events in each format. It fails if the rows differ, or a format costs too much."""

import argparse
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from race import JAVA, Heat, Track, build
from solo import config_text
from wide import caught_up, nanoseconds_by_thread

# Format: the most CPU that it may take, with Avro's as 1.
BOUNDS = {"avro": 1.0, "protobuf": 1.5, "json": 3.0}
EVENTS = {"seed": 3_000_000, "rich": 1_000_000}
USERS_COMPARED = 200

Rows = list[list[str | None]]


def generate(heat: Heat, encoding: str, mix: str, events: int) -> None:
    config = heat.folder / "generate.toml"
    config.write_text(config_text(heat, {}))
    load = f"--format {encoding} --mix {mix} --events {events} --users 100000 --rate 0".split()
    subprocess.run([heat.options.freshet, "generate", "--config", config, *load], check=True, stdout=subprocess.DEVNULL)


def read_backlog(heat: Heat, events: int, turn: int) -> tuple[float, Rows]:
    """All of the worker's CPU, in nanoseconds an event, and some of its rows."""
    name = f"{heat.name}-{turn}"
    with ExitStack() as stack:
        worker = caught_up(stack, heat, events, {"name": name})
        spent = nanoseconds_by_thread(worker.process).total() / events
    fields = ["exposures_24h", "clicks_24h", "orders_7d", "spend_7d"]
    return spent, [heat.track.redis.hmget(f"{name}:user:user_{user}", fields) for user in range(USERS_COMPARED)]


def compare(track: Track, mix: str, options: argparse.Namespace) -> list[str]:
    """Prints the mix's lines of the table. Returns what is wrong."""
    heats = {encoding: Heat(track, f"{mix}-{encoding}", options) for encoding in BOUNDS}
    track.reset([topic for heat in heats.values() for topic in heat.topics])
    for encoding, heat in heats.items():
        generate(heat, encoding, mix, EVENTS[mix])
    # The formats take turns, so that a slow minute falls on all of them.
    turns = [
        {encoding: read_backlog(heat, EVENTS[mix], turn) for encoding, heat in heats.items()}
        for turn in range(options.turns)
    ]
    (faults, expected), avro = ([], turns[0]["avro"][1]), statistics.median(turn["avro"][0] for turn in turns)
    for encoding, bound in BOUNDS.items():
        costs = [turn[encoding][0] for turn in turns]
        cost = statistics.median(costs)
        print(f"| {mix} | {encoding} | {cost:,.0f} | {min(costs):,.0f} to {max(costs):,.0f} | {cost / avro:.2f} |")
        if cost > bound * avro:
            faults.append(f"{encoding} takes over {bound} times Avro's CPU on the {mix} mix")
        if not any(map(any, expected)) or any(turn[encoding][1] != expected for turn in turns):
            faults.append(f"{encoding} gives other rows, or none, on the {mix} mix")
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(prog="formats", description=__doc__)
    parser.add_argument("--mix", choices=EVENTS, help="only this one")
    parser.add_argument("--turns", type=int, default=3, metavar="N", help="runs of each format (default: 3)")
    parser.add_argument("--freshet", metavar="BINARY", help="in place of a release build of this checkout")
    options = parser.parse_args()
    options.freshet = options.freshet or build()
    with ExitStack() as stack:
        track = Track(stack, Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="formats-"))), JAVA)
        print("| Mix | Format | CPU ns an event, median | Range | Times Avro's |\n|---|---|---|---|---|")
        faults = [fault for mix in ([options.mix] if options.mix else EVENTS) for fault in compare(track, mix, options)]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
