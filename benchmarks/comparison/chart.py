"""Throughput as an SVG. It has a background of its own, so that it can be read on a page of any colour."""

from html import escape
from statistics import median

from comparison.figures import ASYNC, OURS, PAIR, TITLES, WIDE, WITH_IDS, Figures

WIDTH, LABELS, LONGEST_BAR, TOP, ROW = 760, 250, 430, 62, 28
_STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.title { font-size: 15px; font-weight: 600 } .note { fill: #59636e }
.page { fill: #fff } .ours { fill: #0969da } .peer { fill: #8c959f }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 } .note { fill: #9198a1 } .page { fill: #0d1117 } .ours { fill: #4493f8 } .peer { fill: #656c76 }
}
"""


def svg(figures: Figures) -> str:
    shown = {name: runs for name, runs in figures.runs.items() if name not in (ASYNC, WIDE, WITH_IDS, PAIR)}
    rates = {name: median(run.rate for run in runs) for name, runs in shown.items()}
    height, title = TOP + ROW * len(rates) + 10, "Events a second, one process"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" viewBox="0 0 {WIDTH} {height}">',
        f"<title>{title}</title><style>{_STYLE}</style>",
        f'<rect class="page" width="{WIDTH}" height="{height}" rx="6"/>',
        f'<text class="title" x="16" y="26">{title}</text>',
        f'<text class="note" x="16" y="46">Traffic fines, on {escape(figures.machine)}</text>',
    ]
    for number, name in enumerate(sorted(rates, key=rates.__getitem__, reverse=True)):
        y, length = TOP + ROW * number, max(1, LONGEST_BAR * rates[name] / max(rates.values()))
        kind = "ours" if name in OURS else "peer"
        parts += [
            f'<text x="{LABELS}" y="{y + 14}" text-anchor="end">{TITLES[name].replace("`", "")}</text>',
            f'<rect class="{kind}" x="{LABELS + 10}" y="{y}" width="{length:.1f}" height="19"/>',
            f'<text x="{LABELS + 16 + length:.1f}" y="{y + 14}">{rates[name]:,.0f}</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])
