"""Writes results into the performance page, which marks a place for each topic's table."""

import re
from pathlib import Path

from benchmarks.harness import Cost, Result

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
HEADERS = {
    Result: "| Workload | opdock | Fastest peer | Its rate | Ratio | Range |\n"
    "|---|--:|---|--:|--:|--:|",
    Cost: "| Cost | opdock |\n|---|--:|",
}


def topics() -> list[str]:
    return re.findall(r"<!-- (\w+) -->", PAGE.read_text("utf-8"))


def row(result: Result | Cost) -> str:
    """A figure that is behind its peer is bold."""
    if isinstance(result, Cost):
        return f"| {result.workload} | {_number(result.value)} {result.unit} |"
    ratio = f"{_number(result.ratio)}x"
    ratio = f"**{ratio}**" if result.ratio < 1 else ratio
    ours, theirs = f"{_number(result.our_rate)} {result.unit}/s", _number(result.peer_rate)
    spread = " to ".join(map(_number, result.range or ()))
    return f"| {' | '.join([result.workload, ours, result.peer, theirs, ratio, spread])} |"


def publish(topic: str, results: list[Result | Cost]) -> None:
    tables = [
        "\n".join([header, *rows])
        for kind, header in HEADERS.items()
        if (rows := [row(result) for result in results if isinstance(result, kind)])
    ]
    start, end = f"<!-- {topic} -->", f"<!-- /{topic} -->"
    before, _, rest = PAGE.read_text("utf-8").partition(start)
    PAGE.write_text("\n\n".join([before + start, *tables, end + rest.partition(end)[2]]), "utf-8")
    if topic == "headline":
        _draw([result for result in results if isinstance(result, Result)])


def _draw(results: list[Result]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7.5, 2.6), layout="constrained")
    axes = figure.subplots()
    bars = axes.barh(
        [r.workload for r in results], [r.ratio for r in results], 0.6, color="#2a6fb0"
    )
    axes.bar_label(bars, fmt="{:.1f}x", padding=4)
    axes.axvline(1, color="#222222", linestyle="--", linewidth=1)
    axes.set_xlabel("Records per second, as a multiple of tf.data's (dashed)")
    axes.margins(x=0.15)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(PAGE.with_suffix(".png"), dpi=130)


def _number(value: float) -> str:
    """Three significant digits."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"
