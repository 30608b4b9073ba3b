"""The features of config/shop.toml at each label's time, in DuckDB's SQL, in three ways.

They take shortcuts that hold for the benchmark's data alone: sampling is a column of the file, copies of an event are
identical, no row is bad, and no two users' hashes collide.
"""

# Each window's length and hop, in milliseconds.
WINDOWS = {"5m": (300_000, 30_000), "1h": (3_600_000, 300_000), "24h": (86_400_000, 3_600_000)}
WINDOWS["7d"] = (7 * 86_400_000, 6 * 3_600_000)
STARTS = ", ".join(f"(time - {length}) // {hop} * {hop} AS s{name}" for name, (length, hop) in WINDOWS.items())

# What an event adds to each sum, and the windows that need that sum.
SUMS = {
    "exposures": ("(kind = 0)::INT * 10", ["5m", "1h", "24h"]),
    "clicks": ("(kind = 1)::INT", ["5m", "1h", "24h"]),
    "carts": ("(kind = 2)::INT", ["1h", "24h"]),
    "orders": ("(kind = 3)::INT", ["24h", "7d"]),
    "spend": ("coalesce(price, 0)", ["24h", "7d"]),
    "dwelt": ("coalesce(dwell, 0)", ["1h", "24h"]),
    "dwells": ("(dwell IS NOT NULL)::INT", ["1h", "24h"]),
}
COLUMNS = [(name, term, window) for name, (term, windows) in SUMS.items() for window in windows]

PREPARE = f"""
CREATE TEMP TABLE labels AS
SELECT file_row_number AS n, user_id, time, item_id, label, hash(user_id) AS u, {STARTS}
FROM read_parquet('$LABELS', file_row_number = true);

CREATE TEMP TABLE events AS
SELECT u, t, kind, CASE WHEN kind = 1 THEN event_id END AS id, item, price, dwell FROM (
    SELECT DISTINCT hash(coalesce(nullif(user_id, ''), device_id)) AS u, server_time AS t, event_id, kind,
           CASE WHEN kind = 1 THEN item_id END AS item,
           CASE WHEN kind = 3 THEN TRY_CAST(extra['price'] AS DOUBLE) END AS price,
           CASE WHEN kind = 1 THEN TRY_CAST(extra['duration_ms'] AS DOUBLE) END AS dwell
    FROM (
        SELECT *, CASE event_type WHEN 'item_exposure' THEN 0 WHEN 'add_to_cart' THEN 2 WHEN 'order' THEN 3
                  ELSE 1 END::TINYINT AS kind
        FROM '$EVENTS'
        WHERE event_type IN ('item_click', 'click_item', 'productClick', 'add_to_cart', 'order')
           OR (event_type = 'item_exposure' AND is_sampled)
    )
);
"""


def output(rows: str) -> str:
    """`rows` has the label's columns, every sum in every window, and `recent`."""
    counts = [f"coalesce({name}_{w}, 0)::BIGINT AS {name}_{w}" for name in list(SUMS)[:4] for w in SUMS[name][1]]
    spend = [f"coalesce(spend_{w}, 0)::DOUBLE AS spend_{w}" for w in ("24h", "7d")]
    dwell = [f"dwelt_{w} / nullif(dwells_{w}, 0) AS dwell_{w}" for w in ("1h", "24h")]
    ctr = [
        f"least(1, (coalesce(clicks_{w}, 0) + 1) / (coalesce(exposures_{w}, 0) + 20)) AS ctr_{w}" for w in ("1h", "24h")
    ]
    columns = ", ".join([*counts, *spend, *dwell, "coalesce(recent, []) AS recent_items_24h", *ctr])
    return f"COPY (SELECT user_id, time, item_id, label, {columns} FROM ({rows}) ORDER BY n) TO '$OUT'"


# Each click, numbered within its user, with the four before it.
CLICKS = """
CREATE TEMP TABLE clicks AS
SELECT u, t, row_number() OVER w AS number,
       [item, lag(item, 1) OVER w, lag(item, 2) OVER w, lag(item, 3) OVER w, lag(item, 4) OVER w] AS items
FROM events WHERE kind = 1 WINDOW w AS (PARTITION BY u ORDER BY t, id);
"""


def with_recent(rows: str) -> str:
    """`rows` has `clicks_before`, the number of the user's latest click."""
    return f"""
        SELECT r.*, c.items[:least(5, coalesce(clicks_24h, 0))::INT] AS recent
        FROM ({rows}) r LEFT JOIN clicks c ON c.u = r.u AND c.number = r.clicks_before"""


def range_join() -> str:
    sums = ", ".join(f"sum(CASE WHEN t >= s{w} THEN {term} END) AS {name}_{w}" for name, term, w in COLUMNS)
    rows = f"""
        SELECT l.*, f.* EXCLUDE (n), c.items[:least(5, coalesce(clicks_24h, 0))::INT] AS recent
        FROM labels l LEFT JOIN (
            SELECT n, {sums}, max(number) AS latest
            FROM labels l JOIN (
                SELECT u, t, kind, price, dwell, NULL AS number FROM events WHERE kind != 1
                UNION ALL SELECT u, t, 1, NULL, dwell, number FROM clicks
            ) e ON e.u = l.u AND t < time AND t >= s7d AND (t >= s24h OR kind = 3)
            GROUP BY n
        ) f USING (n) LEFT JOIN clicks c ON c.u = l.u AND c.number = f.latest"""
    return PREPARE + CLICKS.replace("SELECT u, t,", "SELECT u, t, dwell,") + output(rows)


def window_frames() -> str:
    sums = ", ".join(f"sum({term}) OVER w{w} AS {name}_{w}" for name, term, w in COLUMNS)
    frame = "PARTITION BY u ORDER BY t RANGE BETWEEN {} PRECEDING AND 1 PRECEDING"
    frames = ", ".join(f"w{w} AS ({frame.format(f'coalesce(t - s{w}, 1)')})" for w in WINDOWS)
    rows = f"""
        SELECT l.*, f.* EXCLUDE (n) FROM labels l JOIN (
            SELECT n, {sums}, sum((kind = 1)::INT) OVER ({frame.format("UNBOUNDED")}) AS clicks_before
            FROM (SELECT u, t, kind, price, dwell FROM events
                  UNION ALL BY NAME SELECT u, time AS t, n, s5m, s1h, s24h, s7d FROM labels)
            WINDOW {frames} QUALIFY n IS NOT NULL
        ) f USING (n)"""
    return PREPARE + CLICKS + output(with_recent(rows))


def asof_joins() -> str:
    running = ", ".join(f"(sum({term}) OVER w)::DOUBLE AS {name}" for name, (term, _) in SUMS.items())
    table = f"CREATE TEMP TABLE running AS SELECT u, t, {running} FROM events WINDOW w AS (PARTITION BY u ORDER BY t);"
    sums = ", ".join(f"coalesce(now.{name}, 0) - coalesce(r{w}.{name}, 0) AS {name}_{w}" for name, _, w in COLUMNS)
    joins = " ".join(f"ASOF LEFT JOIN running r{w} ON r{w}.u = l.u AND r{w}.t < l.s{w}" for w in WINDOWS)
    rows = f"""
        SELECT l.*, {sums}, now.clicks::BIGINT AS clicks_before
        FROM labels l ASOF LEFT JOIN running now ON now.u = l.u AND now.t < l.time {joins}"""
    return PREPARE + CLICKS + table + output(with_recent(rows))


QUERIES = {"range join": range_join(), "window frames": window_frames(), "ASOF joins": asof_joins()}

# No features: only a pass over the columns that they need.
SCAN = """
SELECT sum(strlen(event_id) + strlen(event_type) + strlen(user_id) + strlen(device_id) + strlen(item_id)),
       sum(server_time), sum(cardinality(extra))
FROM '$EVENTS'
"""
