"""A Freshet worker on the race's track, and a backlog for it."""

import re
import subprocess
import time
import urllib.request
from contextlib import ExitStack
from typing import Any

import psutil
import tomli_w
from race import MIXES, Heat, free_port, running, wait_for


class Worker:
    """With the default group settings. `changes` replace top-level keys of the race's config."""

    def __init__(self, stack: ExitStack, heat: Heat, changes: dict[str, Any], *words: str) -> None:
        port = free_port()
        self.url, self.log = f"http://127.0.0.1:{port}", heat.folder / f"{port}.log"
        self.config = heat.folder / f"{port}.toml"
        self.config.write_text(config_text(heat, changes | {"listen": f"127.0.0.1:{port}"}))
        command = [heat.options.freshet, "run", "--config", self.config, *words]
        self.process: psutil.Popen = stack.enter_context(running(command, self.log))

    def get(self, path: str) -> str:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.url + path) as reply:
            return str(reply.read().decode())

    def total(self, pattern: str) -> float:
        return sum(float(line.split()[-1]) for line in self.get("/metrics").splitlines() if re.match(pattern, line))

    def reach(self, pattern: str, least: float) -> None:
        def has_reached() -> bool:
            time.sleep(0.2)
            return self.total(pattern) >= least

        wait_for(pattern, has_reached, self.process)

    def settle(self, shards: int, quiet_seconds: float = 2) -> None:
        """Waits until it serves that many shards, and has written and checked their rows."""

        def is_quiet() -> bool:
            before = self.total("freshet_(rows_written|events)_total")
            time.sleep(quiet_seconds)
            is_serving = self.get("/readyz") and self.total("freshet_shards.*") == shards
            return bool(is_serving) and self.total("freshet_(rows_written|events)_total") == before

        wait_for("a quiet worker", is_quiet, self.process)

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()


def config_text(heat: Heat, changes: dict[str, Any]) -> str:
    config = heat.config()
    del config["kafka"]["properties"]
    return tomli_w.dumps(config | changes)


def fill(heat: Heat, events: int, **settings: Any) -> None:
    """Makes the source topics anew. `settings` are the load generator's."""
    track = heat.track
    track.reset(heat.topics)
    usual = {"schema": track.schema_id, "users": 1_000_000, "seed": 1, "sentinels": 0, "shares": MIXES["rich"][0]}
    command = [str(word) for word in track.jvm("-Xmx512m peers.Load", heat.settings | usual | settings)]
    subprocess.run(command, input=f"hold {events}\nrelease\n", text=True, check=True, stdout=subprocess.DEVNULL)
