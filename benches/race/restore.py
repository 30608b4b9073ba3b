"""Times Freshet's recovery at scale: the replay of a long journal, and the handover of shards between two workers."""

import argparse
import json
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import traffic
from race import JAVA, JOB, Heat, Track, build, cpu_seconds, now_ms, wait_for
from solo import Worker, fill

PROBES = 128
# So that every event is in the journal.
UNSAMPLED: dict[str, Any] = {"sampling": {}}


def replay(heat: Heat) -> dict[str, Any]:
    fill(heat, heat.options.events)
    with ExitStack() as stack:
        first = Worker(stack, heat, UNSAMPLED)
        first.settle(JOB["shards"])
        events, keys = first.total("freshet_events_total"), first.total("freshet_keys")
        first.stop()
        started = time.monotonic()
        second = Worker(stack, heat, UNSAMPLED, "--stage", "compute")
        wait_for("the replay", lambda: second.get("/readyz"), second.process)
        seconds, cpu = time.monotonic() - started, cpu_seconds(second.process)
        assert second.total("freshet_keys") == keys, "the replay gave other keys"
        rates = {"events_per_s": events / seconds, "events_per_cpu_s": events / cpu}
        state = second.total("freshet_state_bytes")
        memory = {"state_mb": state / 2**20, "rss_mb": second.process.memory_info().rss / 2**20}
        return {"events": events, "keys": keys, "start_to_ready_s": seconds} | rates | memory


def handover(heat: Heat) -> dict[str, Any]:
    fill(heat, 5_300_000, users=2_100_000)
    with ExitStack() as stack:
        staying = Worker(stack, heat, UNSAMPLED)
        staying.settle(JOB["shards"])
        events, keys = staying.total("freshet_events_total"), staying.total("freshet_keys")
        leaving = Worker(stack, heat, UNSAMPLED)
        leaving.settle(JOB["shards"] // 2)
        # Active users, so that a row is right only if their history was restored.
        users = [f"user_{n}" for n in range(PROBES) if n % 25 != 7]

        def clicks() -> list[int]:
            return [int(heat.track.redis.hget(heat.key(user), "clicks_24h")) for user in users]

        expected = [count + 1 for count in clicks()]
        started = time.monotonic()
        leaving.process.terminate()
        # Long enough for it to have stopped reading: the clicks must go through the worker that stays.
        time.sleep(0.05)
        for user in users:
            heat.send(traffic.event("item_click", user, now_ms()))
        wait_for("the fresh rows", lambda: clicks() == expected, staying.process)
        return {"events": events, "keys": keys, "sigterm_to_fresh_rows_s": time.monotonic() - started}


def main() -> None:
    parser = argparse.ArgumentParser(prog="restore", description=__doc__)
    parser.add_argument("--freshet", metavar="BINARY", help="in place of a release build of this checkout")
    parser.add_argument("--events", type=int, default=20_000_000, help="in the journal that is replayed")
    options = parser.parse_args()
    options.freshet = options.freshet or build()
    with ExitStack() as stack:
        track = Track(stack, Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="restore-"))), JAVA)
        for measure in (replay, handover):
            results = measure(Heat(track, measure.__name__, options))
            print(measure.__name__, json.dumps({name: round(value, 2) for name, value in results.items()}), flush=True)


if __name__ == "__main__":
    main()
