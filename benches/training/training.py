"""Times a training set by `freshet backfill` and by DuckDB, and compares the two. Then scales threads and input."""

import argparse
import multiprocessing
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import duckdb
from data import EVENTS_A_LABEL, SKEWS, write_share
from queries import QUERIES, SCAN

ROOT = Path(__file__).resolve().parents[2]
PARTS = ["duckdb", "threads", "tenfold"]
DUCKDB = "import duckdb, signal, sys; signal.alarm(int(sys.argv[1])); duckdb.connect().execute(sys.argv[2])"


class Timing(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mebibytes: float


def apart(work: Callable[..., None], *arguments: object) -> None:
    """In another process, since this one's size would count in the peak memory of those that it starts."""
    process = multiprocessing.Process(target=work, args=arguments)
    process.start()
    process.join()
    if process.exitcode != 0:
        sys.exit(1)


def drop_from_cache(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def measure(name: str, command: list[str], repeats: int, uncached: Sequence[Path] = ()) -> Timing:
    """The run of median length."""
    timings = []
    for _ in range(repeats):
        for path in uncached:
            drop_from_cache(path)
        started = time.perf_counter()
        _, status, usage = os.wait4(os.posix_spawn(command[0], command, os.environ), 0)
        if status == signal.SIGALRM:
            raise TimeoutError
        if status != 0:
            sys.exit(f"{name} failed")
        timings.append(Timing(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024))
    timing, each = statistics.median_low(timings), ", ".join(f"{timing.seconds:.2f}" for timing in timings)
    print(
        f"{name}: {timing.seconds:.2f} s ({each}), {timing.cpu_seconds:.1f} s of CPU, {timing.peak_mebibytes:.0f} MiB",
        flush=True,
    )
    return timing


def compare(ours: Path, theirs: Path, labels: int) -> None:
    """Row by row. Running sums leave DuckDB's fractions off in their last digits."""
    with duckdb.connect() as db:
        [columns, other_columns] = [db.execute(f"DESCRIBE FROM '{path}'").fetchall() for path in (ours, theirs)]
        tests = [
            f"coalesce(abs(a.{name} - b.{name}) > 1e-6, a.{name} IS DISTINCT FROM b.{name})"
            if kind == "DOUBLE"
            else f"a.{name} IS DISTINCT FROM b.{name}"
            for name, kind, *_ in columns
        ]
        counts = f"SELECT count(*), count_if({' OR '.join(tests)}) FROM '{ours}' a POSITIONAL JOIN '{theirs}' b"
        [(rows, different)] = db.execute(counts).fetchall()
    if columns != other_columns:
        sys.exit(f"the columns differ: {set(columns) ^ set(other_columns)}")
    if rows != labels or different:
        sys.exit(f"the results differ in {different} of {rows} rows, for {labels} labels")


def freshet(options: argparse.Namespace, folder: Path, name: str, threads: int, from_disk: int = 0) -> Timing:
    """`from_disk` is 1 or 10 shares. Ten may not fit in the page cache, so neither is given it."""
    files, memory = ("", ["--memory", "2GiB"]) if from_disk == 10 else ("0.parquet", [])
    inputs = [f"{folder}/events/{files}", "--labels", f"{folder}/labels/{files}", "--temp", str(folder), *memory]
    settings = ["--config", f"{ROOT}/config/shop.toml", "--out", f"{folder}/ours.parquet", "--threads", str(threads)]
    uncached = list(folder.glob("*/*.parquet")) if from_disk else []
    return measure(name, [str(options.binary), "backfill", *inputs, *settings], options.repeats, uncached)


def against_duckdb(options: argparse.Namespace, folder: Path, ours: Timing) -> None:
    seconds, theirs = [], folder / "theirs.parquet"

    def query(name: str, sql: str) -> Timing:
        sql = f"SET threads = {options.threads}; SET enable_progress_bar = false; {sql}"
        sql = sql.replace("$EVENTS", f"{folder}/events/0.parquet").replace("$LABELS", f"{folder}/labels/0.parquet")
        command = [sys.executable, "-c", DUCKDB, str(options.patience), sql.replace("$OUT", str(theirs))]
        return measure(f"DuckDB {duckdb.__version__}, {name}", command, options.repeats)

    query("only reading the events", SCAN)
    for name in options.queries:
        try:
            seconds.append(query(name, QUERIES[name]).seconds)
        except TimeoutError:
            print(f"DuckDB {duckdb.__version__}, {name}: stopped after {options.patience} s")
        else:
            apart(compare, folder / "ours.parquet", theirs, -(-options.events // EVENTS_A_LABEL))
    if seconds:
        print(f"=> Equal results, {min(seconds) / ours.seconds:.2f} times as fast as the best query")


def run(options: argparse.Namespace, folder: Path, skew: str, parts: list[str]) -> None:
    for share in range(10 if "tenfold" in parts else 1):
        apart(write_share, folder, skew, share, options.events)
    if options.prepare:
        return
    print(f"{options.events:,} events, {skew} skew", flush=True)
    ours = freshet(options, folder, "Freshet", options.threads)
    if "duckdb" in parts:
        against_duckdb(options, folder, ours)
    if "threads" in parts:
        alone = freshet(options, folder, "Freshet, one thread", 1)
        print(f"=> {options.threads} threads are {alone.seconds / ours.seconds:.2f} times as fast as one")
    if "tenfold" in parts:
        small = freshet(options, folder, "Freshet, from disk", options.threads, from_disk=1)
        large = freshet(options, folder, "Freshet, ten times the input from disk, in 2 GiB", options.threads, 10)
        print(f"=> Ten times the input takes {large.seconds / small.seconds:.2f} times as long")
        print(f"=> That is {large.seconds / ours.seconds:.2f} times the run from the page cache")
        if large.peak_mebibytes > 2048:
            sys.exit("it took more than its memory")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=PARTS, help="tenfold needs about 20 GB of disk")
    parser.add_argument("--skews", nargs="+", choices=list(SKEWS), default=list(SKEWS), help="tenfold uses the first")
    parser.add_argument("--patience", type=int, default=60, metavar="SECONDS", help="for each run of a query")
    parser.add_argument("--queries", nargs="+", choices=list(QUERIES), default=list(QUERIES))
    parser.add_argument("--events", type=int, default=20_000_000, help="there is a label for every ten")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--binary", type=Path, help="in place of a release build of this checkout")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the generated files here, for the next run")
    parser.add_argument("--prepare", action="store_true", help="only generate them")
    options = parser.parse_args()
    if not options.binary:
        subprocess.run(["cargo", "build", "--release", "--locked"], cwd=ROOT, check=True)
        options.binary = ROOT / "target/release/freshet"
    with tempfile.TemporaryDirectory() as scratch:
        for skew in options.skews:
            parts = [part for part in options.parts if part != "tenfold" or skew == options.skews[0]]
            run(options, (options.keep or Path(scratch)).resolve() / skew, skew, parts)


if __name__ == "__main__":
    main()
