"""Times `archive`, and `import` of that archive into a running worker, with the delay of live events meanwhile.

Also times `reprocess` against ingest, on the same records.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import traffic
from race import JAVA, JOB, Heat, Track, build, now_ms, running, wait_for
from solo import Worker, config_text, fill


def archive(heat: Heat, lake: Path) -> dict[str, Any]:
    events, config = heat.options.events, heat.folder / "archive.toml"
    fill(heat, events)
    config.write_text(config_text(heat, {}))
    started = time.monotonic()
    process = subprocess.Popen([heat.options.freshet, "archive", "--once", "--out", lake, "--config", config])
    _, status, usage = os.wait4(process.pid, 0)
    seconds, sizes = time.monotonic() - started, [file.stat().st_size for file in lake.rglob("*.parquet")]
    assert status == 0, "the archiver failed"
    rates = {"events_per_s": events / seconds, "events_per_cpu_s": events / (usage.ru_utime + usage.ru_stime)}
    files = {"files": len(sizes), "largest_mb": max(sizes) / 2**20, "bytes_per_event": sum(sizes) / events}
    return rates | files | {"peak_rss_mb": usage.ru_maxrss / 1024}


def probe(heat: Heat, worker: Worker) -> float:
    """Milliseconds from sending a new user's click to that user's row."""
    user, started = f"probe_{len(heat.events)}", time.monotonic()
    heat.send(traffic.event("item_click", user, now_ms()))
    wait_for("a live row", lambda: heat.track.redis.exists(heat.key(user)), worker.process)
    return (time.monotonic() - started) * 1000


def load(heat: Heat, lake: Path) -> dict[str, Any]:
    heat.track.reset(heat.topics)
    with ExitStack() as stack:
        worker = Worker(stack, heat, {})
        worker.settle(JOB["shards"])
        idle, busy, started = [probe(heat, worker) for _ in range(50)], [], time.monotonic()
        command = [heat.options.freshet, "import", lake, "--config", worker.config]
        importing = stack.enter_context(running(command, heat.folder / "import.log"))
        while importing.poll() is None:
            busy.append(probe(heat, worker))
        seconds = time.monotonic() - started
        assert importing.wait() == 0, "the import failed"
        worker.settle(JOB["shards"])
        delays = {"idle_p50_ms": statistics.median(idle), "p50_ms": statistics.median(busy), "longest_ms": max(busy)}
        return {"seconds": seconds, "journalled": worker.total("freshet_events_total")} | delays


def measure_reprocess(heat: Heat, _: Path) -> dict[str, Any]:
    """One thread each. A renamed view lacks every event, which is the worst case for `reprocess`."""
    event_count, results = heat.options.events, {}
    fill(heat, event_count)
    view = heat.config()["view"][0]
    new_feature = {
        "name": "orders_by_page",
        "aggregate": "count",
        "events": ["order"],
        "by": "page_id",
        "windows": ["7d"],
    }
    with ExitStack() as stack:
        worker = Worker(stack, heat, {}, "--threads", "1")
        worker.reach("freshet_records_total", 1)
        start_count, start_time = worker.total("freshet_records_total"), time.monotonic()
        worker.reach("freshet_records_total", event_count)
        results["ingest_records_per_s"] = (event_count - start_count) / (time.monotonic() - start_time)
        for case, changes in (("feature", {"feature": [*view["feature"], new_feature]}), ("view", {"name": "renamed"})):
            worker.settle(JOB["shards"])
            worker.stop()
            worker = Worker(stack, heat, {"view": [view | changes]}, "--threads", "1")
            worker.settle(JOB["shards"])
            command = [heat.options.freshet, "reprocess", "--threads", "1", "--config", worker.config]
            start_time = time.monotonic()
            output = subprocess.check_output(command, text=True)
            summary = re.match(r"reprocessed (\d+) records in ([\d.]+) s", output)
            assert summary and "withheld" not in output, output
            results[f"{case}_records_per_s"] = int(summary[1]) / float(summary[2])
            results[f"{case}_seconds_to_rows"] = time.monotonic() - start_time
    return results


def main() -> None:
    parser = argparse.ArgumentParser(prog="history", description=__doc__)
    parser.add_argument("--freshet", metavar="BINARY", help="in place of a release build of this checkout")
    parser.add_argument("--events", type=int, default=10_000_000)
    options = parser.parse_args()
    options.freshet = options.freshet or build()
    with ExitStack() as stack:
        track = Track(stack, Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="history-"))), JAVA)
        heat = Heat(track, "history", options)
        for name, measure in (("archive", archive), ("import", load), ("reprocess", measure_reprocess)):
            results = measure(heat, heat.folder / "lake")
            print(name, json.dumps({name: round(value, 2) for name, value in results.items()}), flush=True)


if __name__ == "__main__":
    main()
