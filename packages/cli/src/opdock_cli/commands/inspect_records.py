"""The report of `opdock inspect` on records: first as data, and from that as text."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

import opdock_io as io
from opdock.paths import redact
from opdock_cli.inputs import map_files, size_of
from opdock_cli.records import scan
from opdock_cli.text import counted, heading, printable, quoted, size_text, table

Report = dict[str, Any]

_NOUNS = {"Example": "Example", "SequenceExample": "SequenceExample", "bytes": "other record"}


def report(paths: Sequence[str], reader: str | None) -> Report:
    files, total = map_files(partial(_file_report, reader), paths), io.Summary()
    for block, summary in scan(paths, reader, io.summarize_block, decodes=True):
        files[block.file]["records"] += len(block)
        if block.is_compressed and files[block.file]["compression"] == "none":
            files[block.file]["compression"] = "compressed"
        total.add(summary)
    sequences = total.forms["SequenceExample"]
    decoded = total.forms["Example"] + sequences
    features = _feature_reports(total.features, decoded, is_list=False)
    feature_lists = _feature_reports(total.feature_lists, decoded, is_list=True)
    specs = {"features": features}
    if sequences:
        specs = {"context_features": features, "sequence_features": feature_lists}
    return {
        "records": total.forms.total(),
        "bytes": sum(file["bytes"] for file in files),
        "compression": " and ".join(sorted({file["compression"] for file in files})),
        "payloads": dict(total.forms),
        "record_bytes": total.sizes,
        "features": features,
        "feature_lists": feature_lists,
        "spec": "\n".join(_spec_lines(specs)) if features or feature_lists else None,
        "files": files,
    }


def _file_report(reader: str | None, path: str) -> Report:
    size = size_of(path)
    # A pipe is read only once, and another format starts with other bytes.
    compression = io.record_compression(path) if size and not reader else "none"
    return {"path": redact(path), "records": 0, "bytes": size, "compression": compression}


def _feature_reports(
    features: dict[str, io.FeatureSummary], records: int, is_list: bool
) -> dict[str, Report]:
    return {name: _feature_report(features[name], records, is_list) for name in sorted(features)}


def _feature_report(feature: io.FeatureSummary, records: int, is_list: bool) -> Report:
    dtype = " and ".join(sorted(feature.dtypes)) or None
    values = feature.values if len(feature.dtypes) == 1 else None
    if values and dtype == "float32":
        values = _float32(values[0]), _float32(values[1])
    return {
        "dtype": dtype,
        **({"steps": feature.steps} if is_list else {}),
        "length": feature.lengths,
        "missing": (records - feature.present) / records,
        "value_bytes" if dtype == "string" else "range": values,
        "nans": feature.nans,
        "spec": _spec(feature, feature.present < records, is_list),
    }


def _float32(value: float) -> float | str:
    """In as few digits as tell it apart. JSON has no infinity, so that is text."""
    return float(str(np.float32(value))) if math.isfinite(value) else str(value)


def _spec(feature: io.FeatureSummary, is_optional: bool, is_list: bool) -> str | None:
    """No default value is proposed, since it would hide which records lack the feature."""
    if len(feature.dtypes) != 1 or not feature.lengths:
        return None
    dtype, (shortest, length) = quoted(*feature.dtypes), feature.lengths
    if shortest != length or length == 0 or (is_optional and not is_list):
        return f"io.RaggedFeature({dtype})"
    shape = [] if length == 1 else [length]
    if is_list:
        return f"io.FixedLenSequenceFeature({shape}, {dtype}{', allow_missing=True' * is_optional})"
    return f"io.FixedLenFeature({shape}, {dtype})"


def _spec_lines(specs: dict[str, dict[str, Report]]) -> Iterator[str]:
    yield "import opdock_io as io"
    for variable, features in specs.items():
        yield f"{variable} = {{"
        for name, feature in features.items():
            if feature["spec"]:
                yield f"    {quoted(name)}: {feature['spec']},"
            else:
                yield f"    # {quoted(name)} has no single dtype."
        yield "}"


def lines(report: Report) -> Iterator[str]:
    files = report["files"]
    title = printable(files[0]["path"]) if len(files) == 1 else counted(len(files), "file")
    counts = [counted(count, _NOUNS[form]) for form, count in report["payloads"].items()]
    compression = report["compression"].replace("none", "uncompressed")
    facts = [*(counts or ["0 records"]), size_text(report["bytes"]), compression]
    if counts and not report["bytes"]:  # A pipe tells neither.
        del facts[-2:]
    elif compression == "unknown":
        del facts[-1]
    yield f"{heading(title)}: {', '.join(facts)}"
    if "bytes" in report["payloads"]:
        yield "Other records are neither Examples nor SequenceExamples, and were not decoded."
        yield f"Records have {_span(report['record_bytes'])} bytes."
    for title, features in (("feature", "features"), ("feature list", "feature_lists")):
        if report[features]:
            yield from ["", *_table(title, report[features])]
    if report["spec"]:
        yield from ["", report["spec"]]


def _table(title: str, features: dict[str, Report]) -> list[str]:
    sizes = ["length"] if title == "feature" else ["steps", "length"]
    rows = [
        (
            printable(name),
            feature["dtype"] or "no kind",
            *(_span(feature[size]) for size in sizes),
            _share(feature["missing"]),
            _range(feature),
        )
        for name, feature in features.items()
    ]
    return table((title, "dtype", *sizes, "missing", "range"), rows, right={2 + len(sizes)})


def _span(bounds: tuple[Any, Any] | None) -> str:
    if not bounds:
        return "-"
    low, high = (f"{bound:.6g}" if isinstance(bound, float) else str(bound) for bound in bounds)
    return low if low == high else f"{low} to {high}"


def _share(share: float) -> str:
    """Never rounded to 0% or 100%, which are claims about every record."""
    if share in (0, 1):
        return f"{share:.0%}"
    return "<0.1%" if share < 0.001 else ">99.9%" if share > 0.999 else f"{share:.1%}"


def _range(feature: Report) -> str:
    if sizes := feature.get("value_bytes"):
        return f"{_span(sizes)} byte{'s' * (sizes != (1, 1))}"
    nans = f", {counted(feature['nans'], 'NaN')}" if feature["nans"] else ""
    return (_span(feature.get("range")) + nans).removeprefix("-, ")
