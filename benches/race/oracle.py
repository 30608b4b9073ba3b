"""The rows of config/shop.toml, computed the slow and obvious way. It knows only what that job uses."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import xxhash

Job = Mapping[str, Any]
Row = dict[str, Any]

UNITS = {"s": 1_000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
HOPS = ["1s", "5s", "10s", "30s", "1m", "5m", "15m", "1h", "6h", "1d"]
# A formula's text: the same, over the features of one window.
FORMULAS: dict[str, Callable[[Row], float]] = {
    "LEAST(1, (clicks + 1) / (exposures + 20))": lambda row: min(1, (row["clicks"] + 1) / (row["exposures"] + 20)),
}


class Event(NamedTuple):
    """Events sort by time, then id."""

    time: int
    id: str
    type: str
    user: str
    weight: float  # 0 when sampled out
    fields: Mapping[str, Any]


def milliseconds(duration: str) -> int:
    return int(duration[:-1]) * UNITS[duration[-1]]


def lookup(record: Mapping[str, Any], path: str | list[str]) -> Any:
    if isinstance(path, list):
        return next((value for option in path if (value := lookup(record, option)) is not None), None)
    head, _, rest = path.partition(".")
    value = lookup(record.get(head, {}), rest) if rest else record.get(head)
    return None if value == "" else value


def as_number(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError):
        return None
    return number if math.isfinite(number) else None


def read_event(job: Job, record: Mapping[str, Any]) -> Event:
    source = job["source"][0]
    fields = {name: lookup(record, path) for name, path in source["fields"].items()}
    event_type = source["aliases"].get(fields["event_type"], fields["event_type"])
    rate = job["sampling"].get(event_type, 1.0)
    weight = 1 / rate if xxhash.xxh3_64_intdigest(fields["event_id"].encode()) < rate * 2**64 else 0.0
    return Event(fields["time"], fields["event_id"], event_type, fields["user_id"], weight, fields)


class View:
    """The copies of an event are identical in the race's traffic, so any one of them stands for all."""

    def __init__(self, job: Job, events: Iterable[Event]) -> None:
        self.features = job["view"][0]["feature"]
        self.events: dict[str, list[Event]] = defaultdict(list)
        once = {(event.user, event.type, event.id): event for event in events if event.weight}
        for event in sorted(once.values()):
            if any(event.type in feature.get("events", []) for feature in self.features):
                self.events[event.user].append(event)

    def row(self, user: str, at: int) -> tuple[Row, bool]:
        """The user's values at a time (None is absent), and whether there is a row then."""
        windows: dict[str, Row] = defaultdict(dict)
        exists = False
        for feature in self.features:
            for window in feature["windows"]:
                if "formula" in feature:
                    windows[window][feature["name"]] = FORMULAS[feature["formula"]](windows[window])
                else:
                    inside = counted(feature, self.events.get(user, []), window_start(window, at))
                    windows[window][feature["name"]] = aggregate(feature, inside)
                    exists = exists or bool(inside)
        return {f"{name}_{window}": value for window, row in windows.items() for name, value in row.items()}, exists


def window_start(window: str, at: int) -> int:
    length = milliseconds(window)
    hop = max(hop for hop in map(milliseconds, HOPS) if hop * 10 <= length)
    return (at - length) // hop * hop


def counted(feature: Job, events: list[Event], start: int) -> list[tuple[Any, float]]:
    """The value and weight of each event that the feature counts."""
    found = []
    for event in events:
        if event.time >= start and event.type in feature["events"]:
            value = event.fields[feature["value"]] if "value" in feature else 1
            found.append((value if feature["aggregate"] == "recent" else as_number(value), event.weight))
    return [(value, weight) for value, weight in found if value is not None]


def aggregate(feature: Job, inside: list[tuple[Any, float]]) -> Any:
    if feature["aggregate"] == "recent":
        return [value for value, _ in reversed(inside)][: feature["k"]]
    total = math.fsum(value * weight for value, weight in inside)
    mean = total / math.fsum(weight for _, weight in inside) if inside else None
    return {"count": math.floor(total + 0.5), "sum": total, "mean": mean}[feature["aggregate"]]


def agree(want: Any, got: Any) -> bool:
    if isinstance(want, int | float):
        number = as_number(got)
        return number is not None and math.isclose(want, number, rel_tol=1e-6, abs_tol=1e-6)
    return bool(want == got)


def differences(user: str, want: Row, got: Row) -> list[str]:
    """One line for a missing row, a stray row, or each wrong value. An empty dict is no row."""
    if want and not got:
        return [f"{user}: no row"]
    if got and not want:
        return [f"{user}: a row that should not be there: {got}"]
    wrong = [column for column in sorted(want | got) if not agree(want.get(column), got.get(column))]
    return [f"{user}: {column} is {got.get(column)!r}, expected {want.get(column)!r}" for column in wrong]
