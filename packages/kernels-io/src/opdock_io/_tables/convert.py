"""`convert`: picks a source and a writer for the files' types, and runs them."""

import importlib.util
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, Literal, NamedTuple

import opdock
from opdock.errors import FailedPreconditionError, InvalidArgumentError
from opdock.paths import PathLike
from opdock_io._datasets.options import integer
from opdock_io._files.patterns import Files, names_in
from opdock_io._tables import file_types
from opdock_io._tables.batches import Notes, Request, StartAgain, TableSource, dtype_of
from opdock_io._tables.choices import FeatureChoice
from opdock_io._tables.file_types import CHECKPOINT, CSV, JSON_LINES, PARQUET, RECORDS, TABLES
from opdock_io._tables.inputs import Input, find_inputs
from opdock_io._tables.progress import Meter, OnProgress
from opdock_io._tables.staging import (
    Lottery,
    Scratch,
    records_at,
    refuse_streams,
    scratch_folder,
    stand_ins,
)
from opdock_io._tables.target import Target
from opdock_io._tables.weights import export_weights

_Write = Callable[[TableSource, Target], Notes | None]


class Conversion(NamedTuple):
    """How many of `unit` each input gave, and a sentence for each change that was made to them."""

    counts: list[int]
    unit: str
    notes: list[str]


def convert(
    source: Files,
    target: PathLike,
    *,
    columns: Iterable[str] | None = None,
    dtypes: Mapping[str, Any] | None = None,
    like: Files | None = None,
    limit: int | None = None,
    shuffle: bool = False,
    seed: int | None = None,
    source_format: str | None = None,
    target_format: str | None = None,
    delimiter: str | None = None,
    shards: int | None = None,
    compression: str | None = None,
    lossy: bool = False,
    overwrite: bool = False,
    reader: str | opdock.Reader | None = None,
    on_error: Literal["raise", "skip"] = "raise",
    everything: bool = False,
    raw: bool = False,
    progress: OnProgress | None = None,
) -> Conversion:
    """Writes records, a table or a checkpoint in the format that `target`'s extension names.

    The target appears whole or not at all. docs/converting.md has the rules for each format.
    """
    names, choices = names_in(source), FeatureChoice(columns, dtypes)
    most = sys.maxsize if limit is None else integer("limit", limit, range(sys.maxsize))
    seed = None if seed is None else integer("seed", seed, range(1 << 64))
    if delimiter is not None and not re.fullmatch(r"[,;:|^~\t \x01\x1f]", delimiter):
        raise InvalidArgumentError(
            f"A delimiter is one character of ,;:|^~ or a tab or space, not {delimiter!r}."
        )
    inputs = find_inputs(names, reader=reader)
    labels = [each.path for each in inputs]
    output = Target.named(target, labels, overwrite, compression, shards, target_format)
    if like is not None:
        choices.dtypes = _dtypes_in(like) | choices.dtypes
    given_type = RECORDS if reader else source_format and file_types.type_called(source_format)
    holds_records = given_type == RECORDS or reader is not None or on_error != "raise"
    is_one_pass = _is_copy(given_type or RECORDS, choices, output.type) and (
        on_error != "raise" or not output.is_sharded
    )
    if on_error != "raise" and not is_one_pass:  # Its warnings would name the stand-in.
        refuse_streams(labels)
    with ExitStack() as stack:
        scratch, copies = stack.enter_context(scratch_folder()), inputs
        if not (holds_records and is_one_pass):
            copies = stack.enter_context(stand_ins(inputs, is_one_pass, scratch))
        paths, found = [each.path for each in copies], given_type or _common_type(copies, labels)
        if on_error != "raise" and found != RECORDS:
            raise InvalidArgumentError(
                f"on_error={on_error!r} is for records, and {labels[0]} is in the {found} format."
            )
        is_model = found in (CHECKPOINT, file_types.GRAPH)
        meter = Meter(len(paths), "tensor" if is_model else "record", progress)
        request = Request(
            paths, labels, names, meter, choices, lossy, reader, on_error, most, delimiter
        )
        if is_model and output.type in (file_types.SAFETENSORS, file_types.NPZ):
            if choices.columns or choices.dtypes or limit is not None or shuffle:
                raise InvalidArgumentError(
                    f"{labels[0]} is a model, which has no features or rows to choose from."
                )
            notes = export_weights(request, output, everything, raw)
        elif found in TABLES and output.type in TABLES:
            is_tabbed = (target_format or file_types.named_format(output.path)[0]).endswith("tsv")
            write = _writer(output.type, "\t" if is_tabbed else None if found == CSV else delimiter)
            if shuffle:
                notes = _shuffle(found, request, output, write, seed, scratch)
            else:
                notes = _convert_table(found, request, output, write)
        else:
            raise InvalidArgumentError(
                f"Cannot convert {labels[0]} ({found}) to {output.path} ({output.type}). "
                "Checkpoints become .safetensors or .npz. Records, .parquet, .jsonl and .csv "
                "become one another."
            )
    return Conversion(meter.counts, meter.unit, notes)


def _common_type(inputs: Sequence[Input], labels: Sequence[str]) -> str:
    found = inputs[0].type
    for label, each in zip(labels, inputs, strict=True):
        if each.type != found:
            raise InvalidArgumentError(
                f"Inputs must share a format, but {labels[0]} is in the {found} format and "
                f"{label} is in the {each.type} format."
            )
    return found


def _request_for(paths: Sequence[str], choices: FeatureChoice | None = None) -> Request:
    meter = Meter(len(paths), "record", None)
    return Request(paths, paths, paths, meter, choices or FeatureChoice(None, None))


def _dtypes_in(files: Files) -> dict[str, str]:
    inputs = find_inputs(files)
    paths = [each.path for each in inputs]
    if (found := _common_type(inputs, paths)) not in TABLES:
        raise InvalidArgumentError(f"{paths[0]} is in the {found} format, which has no features.")
    source = _source(found, _request_for(paths)._replace(lossy=True))
    while True:
        with suppress(StartAgain):
            columns = (pair for batch in source.batches() for pair in batch.columns.items())
            return {name: dtype_of(column) for name, column in columns}


def _is_copy(found: str, choices: FeatureChoice, wanted: str) -> bool:
    """Whether payloads pass byte for byte, and so may be of any kind."""
    return found == wanted == RECORDS and not (choices.columns or choices.dtypes)


def _convert_table(found: str, request: Request, target: Target, write: _Write) -> list[str]:
    if _is_copy(found, request.choices, target.type):
        from opdock_io._tables.records import RecordFiles

        # Shards keep the order only if the records are counted first, and damage is told once.
        keeps_order = target.is_sharded and request.on_error == "raise"
        records = RecordFiles(request)
        with target.open_records(records.count() if keeps_order else None) as writer:
            for _, payloads in records.payloads():
                writer.write_many(payloads.tolist())
        return []
    source = _source(found, request)
    while True:  # A turn or two for the source to learn, and one for the writer.
        with suppress(StartAgain):
            notes = write(source, target) or Notes()
            return [*source.notes(), *notes.sentences()]


def _shuffle(
    found: str, request: Request, target: Target, write: _Write, seed: int | None, scratch: Scratch
) -> list[str]:
    """Stores the rows as plain records, which can be read in any order."""
    from opdock_io._tables.records import RecordFiles, write_records

    def stage(name: str) -> Target:
        return Target(scratch(name), RECORDS, "none", None, [], True)

    notes, everything = [], request._replace(limit=sys.maxsize)
    stored, lottery = stage("stored"), Lottery(seed, request.limit)
    if _is_copy(found, request.choices, RECORDS):
        with stored.open_records() as writer:
            for file, payloads in RecordFiles(everything).payloads():
                writer.write_many(payloads[lottery.enter(len(payloads), file)].tolist())
    else:
        notes = _convert_table(found, everything, stored, write_records)
        lottery.enter_stored(request.meter.counts)
    order, request.meter.counts = lottery.draw(len(request.paths))
    shuffled = target if target.type == RECORDS else stage("shuffled")
    with shuffled.open_records(len(order) if shuffled.is_sharded else None) as writer:
        for drawn in records_at(stored.path, order):
            writer.write_many(drawn)
    if shuffled is target:
        return notes
    rest = _request_for([shuffled.path])._replace(labels=["the shuffled records"])
    return notes + _convert_table(RECORDS, rest, target, write)


def require_pyarrow(found: str) -> None:
    if found in (PARQUET, CSV) and not importlib.util.find_spec("pyarrow"):
        raise FailedPreconditionError(
            f"{found} needs pyarrow.", remedy="Run `pip install pyarrow`."
        )


# Each format is imported when it is used: pyarrow is optional, and the parsers are compiled.
def _source(found: str, request: Request) -> TableSource:
    require_pyarrow(found)
    if found == PARQUET:
        from opdock_io._tables.parquet_reading import ParquetFiles

        return ParquetFiles(request)
    if found == CSV:
        from opdock_io._tables.csv_reading import CsvFiles

        return CsvFiles(request)
    if found == JSON_LINES:
        from opdock_io._tables.json_reading import JsonLinesFiles

        return JsonLinesFiles(request)
    from opdock_io._tables.records import RecordFiles, RetypedRecords

    return RetypedRecords(request) if request.choices.dtypes else RecordFiles(request)


def _writer(wanted: str, delimiter: str | None) -> _Write:
    if wanted == RECORDS:
        from opdock_io._tables.records import write_records

        return write_records
    from opdock_io._tables.shapes import Shapes

    if wanted == PARQUET:
        require_pyarrow(wanted)
        from opdock_io._tables.parquet_writing import write_parquet

        return partial(write_parquet, shapes=Shapes())
    if wanted == CSV:
        from opdock_io._tables.csv_writing import write_csv

        return partial(write_csv, shapes=Shapes(), delimiter=delimiter or ",")
    from opdock_io._tables.json_writing import write_json_lines

    return partial(write_json_lines, shapes=Shapes())
