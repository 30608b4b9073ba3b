"""Seeded events and labels for config/shop.toml, as Parquet."""

from pathlib import Path

import duckdb
import xxhash

START = 1_793_700_000_000
SPAN = 8 * 86_400_000
EVENTS_A_USER = 20
EVENTS_A_LABEL = 10
# A user's rank. Their share of the events goes as one over its root, or as one over the rank itself. The busiest of a
# million users then has 0.1% or 5% of the events.
SKEWS = {"mild": "{users} * draw(n, 2) ** 2", "zipf": "{users} ** draw(n, 2) - 1"}

# One row in fifty is a resend of a row shortly before it. Times rise, give or take a minute. One user in 25 is
# a guest.
ROWS = """
CREATE MACRO draw(n, salt) AS (hash(n * 16 + salt) >> 11) / 2 ** 53;
CREATE VIEW rows AS
WITH numbered AS (
    SELECT i, {share} * {events} + CASE WHEN draw(i, 0) < 0.02 THEN greatest(0, i - 1 - i % 999) ELSE i END AS n
    FROM range({events}) t(i)
), drawn AS (
    SELECT i, n, draw(n, 1) AS kind, {share} * {users} + floor({rank})::BIGINT AS u,
           {start} + (n % {events}) * {span} // {events} + (60000 * draw(n, 3))::BIGINT AS t
    FROM numbered
)
SELECT i, md5(n::VARCHAR)::UUID::VARCHAR AS event_id,
       CASE WHEN kind < 0.9 THEN 'item_exposure' WHEN kind < 0.96 THEN 'item_click' WHEN kind < 0.97 THEN 'click_item'
            WHEN kind < 0.985 THEN 'add_to_cart' WHEN kind < 0.995 THEN 'order' ELSE 'scroll' END AS event_type,
       t - (2000 * draw(n, 4))::BIGINT AS timestamp,
       CASE WHEN u % 25 = 7 THEN '' ELSE 'u_' || u END AS user_id,
       'd_' || u AS device_id,
       ['home', 'search', 'feed', 'cart'][1 + (n % 4)::INT] AS page_id,
       'sku_' || floor(100000 ** draw(n, 5))::BIGINT AS item_id,
       CASE WHEN kind < 0.9 THEN MAP {{'position': (n % 20)::VARCHAR}}
            WHEN kind < 0.97
            THEN MAP {{'position': (n % 20)::VARCHAR, 'duration_ms': (30000 * draw(n, 6))::INT::VARCHAR}}
            ELSE MAP {{'price': (900 * draw(n, 6))::DECIMAL(5, 2)::VARCHAR}} END AS extra,
       t AS server_time
FROM drawn
"""

LABELS = """
COPY (
    SELECT coalesce(nullif(user_id, ''), device_id) AS user_id, server_time AS time, item_id,
           (draw(i, 7) < 0.07)::INT AS label
    FROM rows WHERE i % {every} = 0
) TO '{path}'
"""


def write_share(folder: Path, skew: str, share: int, events: int) -> None:
    """Each share has users of its own. The first says which events are sampled, as DuckDB has no xxh3."""
    done = folder / f"_{events}-{share}"
    if done.exists():
        return
    for name in ("events", "labels"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    with duckdb.connect() as db:
        users = events // EVENTS_A_USER
        rank = SKEWS[skew].format(users=users)
        db.execute(ROWS.format(share=share, events=events, users=users, rank=rank, start=START, span=SPAN))
        flag = ""
        if share == 0:
            db.execute("SELECT i, event_id FROM rows")
            with (folder / "sampled.csv").open("w") as file:
                while rows := db.fetchmany(100_000):
                    file.writelines(
                        f"{i}\n" for i, text in rows if xxhash.xxh3_64_intdigest(text.encode()) < 0.1 * 2**64
                    )
            flag = f", i IN (FROM read_csv('{folder}/sampled.csv', header = false)) AS is_sampled"
        db.execute(f"COPY (SELECT * EXCLUDE (i){flag} FROM rows) TO '{folder}/events/{share}.parquet'")
        db.execute(LABELS.format(every=EVENTS_A_LABEL, path=folder / f"labels/{share}.parquet"))
    for stale in folder.glob(f"_*-{share}"):
        stale.unlink()
    done.touch()
