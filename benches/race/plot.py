"""Draws the race's three headline columns as bars."""

from typing import Any

PANELS = {
    "events_per_cpu_s": ("Thousand events per CPU-second", 1e-3),
    "peak_rss_mb": ("Peak memory, MB", 1),
    "p99_ms": ("p99 from event to row, ms", 1),
}
LABELS, PANEL, BAR, ROW = 130, 240, 170, 22


def svg(title: str, results: dict[str, dict[str, Any]]) -> str:
    parts = [f'<text x="10" y="24" font-weight="bold">{title}</text>']
    parts += [f'<text x="10" y="{48 + ROW * row}">{name}</text>' for row, name in enumerate(results)]
    for panel, (column, (heading, scale)) in enumerate(PANELS.items()):
        left, most = LABELS + PANEL * panel, max(result[column] for result in results.values())
        parts.append(f'<text x="{left}" y="24" font-weight="bold">{heading}</text>')
        for row, (name, result) in enumerate(results.items()):
            top, width = 36 + ROW * row, round(BAR * result[column] / most)
            colour = "#1f77b4" if name == "freshet" else "#aaa"
            parts.append(f'<rect x="{left}" y="{top}" width="{width}" height="16" fill="{colour}"/>')
            parts.append(f'<text x="{left + width + 5}" y="{top + 12}">{result[column] * scale:,.0f}</text>')
    size = f'width="{LABELS + PANEL * len(PANELS)}" height="{44 + ROW * len(results)}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
