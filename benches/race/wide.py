"""Times Freshet alone, on shapes of work that the race lacks. It prints a table, and checks no rows."""

import argparse
import subprocess
import tempfile
import time
import tomllib
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import traffic
from confluent_kafka.cimpl import NewTopic
from race import JAVA, JOB, MIXES, ROOT, Heat, Track, build, peak_rss_mb, running, wait_for
from solo import Worker, config_text, fill

SEED_MIX = MIXES["seed"][0]
Rows = Iterator[tuple[str, str]]


def nanoseconds_by_thread(process: psutil.Process) -> Counter[str]:
    spent: Counter[str] = Counter()
    for task in Path(f"/proc/{process.pid}/task").iterdir():
        name = (task / "comm").read_text().strip().rstrip("-0123456789")
        spent["librdkafka" if name.startswith("rdk:") else name] += int((task / "schedstat").read_text().split()[0])
    return spent


def cost(process: psutil.Process, events: int) -> str:
    spent = nanoseconds_by_thread(process)
    parts = ", ".join(f"{name} {each / events:,.0f}" for name, each in spent.most_common() if each > events)
    return f"{spent.total() / events:,.0f} ns an event ({parts}), {peak_rss_mb(process):,.0f} MB"


def caught_up(stack: ExitStack, heat: Heat, events: int, changes: dict[str, Any]) -> Worker:
    """A new pipeline that has read the backlog."""
    heat.track.redis.flushall()
    worker = Worker(stack, heat, {"name": f"wide-{uuid.uuid4().hex[:8]}"} | changes)
    worker.reach("freshet_records_total", events)
    worker.settle(changes.get("shards", JOB["shards"]), 0.7)
    return worker


def backlog(heat: Heat, events: int, **changes: Any) -> str:
    with ExitStack() as stack:
        worker = caught_up(stack, heat, events, changes)
        spent, keys = cost(worker.process, events), worker.total("freshet_keys")
        kept, rows = worker.total("freshet_events_total"), worker.total("freshet_rows_written_total")
        return f"{spent}; {kept:,.0f} kept, {keys:,.0f} keys, {rows:,.0f} rows written"


def timed(heat: Heat, config: Path, *words: str, runs: int = 5) -> str:
    def once() -> float:
        started = time.monotonic()
        subprocess.run([heat.options.freshet, *words, "--config", config], check=True, capture_output=True)
        return time.monotonic() - started

    return f"{1_000 * sorted(once() for _ in range(runs))[runs // 2]:,.0f} ms"


def floor(heat: Heat) -> Rows:
    events, config = 10_000_000, heat.folder / "floor.toml"
    program = heat.options.floor or build("--bench", "floor")
    fill(heat, events, shares=SEED_MIX)
    for turn in range(2):
        config.write_text(config_text(heat, {"name": f"floor-{turn}"}))
        with running([program, config, events], heat.folder / "log", stdout=subprocess.PIPE) as process:
            process.stdout.readline()
            yield "fetch and discard, `seed` mix", cost(process, events)
        yield "`run`, `seed` mix", backlog(heat, events)


def commands(heat: Heat) -> Rows:
    fill(heat, 10_000)
    for shards in (8, 64):
        with ExitStack() as stack:
            started = time.monotonic()
            worker = Worker(stack, heat, {"name": f"idle-{shards}", "shards": shards})
            wait_for("a ready worker", partial(worker.get, "/readyz"), worker.process)
            yield f"first start to ready, {shards} shards", f"{1_000 * (time.monotonic() - started):,.0f} ms"
            worker.settle(shards)
            before = nanoseconds_by_thread(worker.process).total()
            time.sleep(5)
            cores = (nanoseconds_by_thread(worker.process).total() - before) / 5e9
            yield f"idle, {shards} shards", f"{cores:.4f} cores, {peak_rss_mb(worker.process):,.0f} MB"
    for words in (["check", "--offline"], ["check"], ["get", "user", "user_1"]):
        yield f"`{' '.join(words)}`", timed(heat, worker.config, *words)
    heat.track.admin.create_topics([NewTopic("thousand", 1_000, 1)])["thousand"].result()
    for partition in range(1_000):
        heat.track.producer.produce("thousand", b"", partition=partition)
    heat.track.producer.flush()
    worker.config.write_text(config_text(heat, {"source": [JOB["source"][0] | {"topics": ["thousand"]}]}))
    yield "`lag`, 1,000 partitions (it watches for 4 s)", timed(heat, worker.config, "lag", runs=1)


def definitions(heat: Heat) -> Rows:
    events, store = 2_000_000, f"redis://{heat.track.store}"
    fill(heat, events)
    yield "`rich` mix", backlog(heat, events)
    yield "64 shards", backlog(heat, events, shards=64)
    copies = [
        feature | {"name": f"{feature['name']}{copy}", "where": f"item_id <> 'sku_{copy}'"}
        for feature in JOB["view"][0]["feature"]
        for copy in range(12)
        if "aggregate" in feature
    ]
    view = JOB["view"][0] | {"feature": JOB["view"][0]["feature"] + copies}
    yield f"{sum(len(each['windows']) for each in view['feature'])} columns", backlog(heat, events, view=[view])
    every = tomllib.loads((ROOT / "benches/every_aggregate.toml").read_text())
    yield "every aggregate, in three views", backlog(heat, events, **every)
    yield "the Feast sink", backlog(heat, events, sink=[{"type": "feast", "url": store, "project": "shop"}])
    yield "the Kafka sink", backlog(heat, events, sink=[{"type": "kafka"}])
    with running(["redis-cli", "-u", store, "-r", -1, "-i", 0.01, "client", "pause", 90], heat.folder / "log"):
        yield "Redis paused 90 ms in every 100", backlog(heat, events)


def records(heat: Heat) -> Rows:
    fill(heat, 2_000_000, users=1)
    yield "one hot key", backlog(heat, 2_000_000)
    fill(heat, 1_000_000, shares=SEED_MIX, batch=1_024)
    yield "producer batches of 1 KB, `seed` mix", backlog(heat, 1_000_000)
    padding = [{"name": f"field_{number}", "type": "string"} for number in range(91)]
    schema = traffic.SCHEMA | {"fields": [*traffic.SCHEMA["fields"], *padding]}
    fill(heat, 500_000, shares=SEED_MIX, padding=len(padding), schema=heat.track.register("wide", schema))
    yield "2 KB records of 100 fields, `seed` mix", backlog(heat, 500_000)


def keys(heat: Heat) -> Rows:
    for events in (1_100_000, 11_000_000):
        fill(heat, events, users=2_000_000_000, flat=10**12)
        yield f"{events:,} events of as many users, unsampled", backlog(heat, events, sampling={})


def edge(heat: Heat) -> Rows:
    """Windows of 10 minutes have a hop of one: the shortest wait for an edge that every key's events leave by."""
    events = 1_000_000
    counts = {"name": "events", "aggregate": "count", "windows": ["10m", "1h"]}
    due = (int(time.time()) + 25) // 60 * 60 + 60
    fill(heat, events, users=2_000_000_000, flat=10**12, at=1_000 * (due - 601))
    with ExitStack() as stack:
        worker = caught_up(stack, heat, events, {"sampling": {}, "view": [JOB["view"][0] | {"feature": [counts]}]})
        time.sleep(due - time.time())
        before, count = nanoseconds_by_thread(worker.process).total(), worker.total("freshet_keys")
        worker.reach("freshet_rows_written_total", worker.total("freshet_rows_written_total") + 0.999 * count)
        spent, seconds = nanoseconds_by_thread(worker.process).total() - before, time.time() - due
        yield f"{count:,.0f} timers spread over 6 s", f"{spent / count:,.0f} ns a row, done after {seconds:.1f} s"


CASES: dict[str, Callable[[Heat], Rows]] = {
    case.__name__: case for case in (floor, commands, definitions, records, keys, edge)
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="wide", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"among {', '.join(CASES)} (default: all)")
    parser.add_argument("--freshet", metavar="BINARY", help="in place of a release build of this checkout")
    parser.add_argument("--floor", metavar="BINARY", help="likewise, for benches/floor.rs")
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no case {', '.join(unknown)}: choose from {', '.join(CASES)}")
    options.freshet = options.freshet or build()
    with ExitStack() as stack:
        track = Track(stack, Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="wide-"))), JAVA)
        for name in options.cases or CASES:
            for row in CASES[name](Heat(track, name, options)):
                print("|", " | ".join(row), "|", flush=True)


if __name__ == "__main__":
    main()
