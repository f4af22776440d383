"""The functions that make datasets.

`files` is a path, a pattern, "name@N" or a list of them. docs/reading.md and docs/training.md
describe the keywords that they share.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias, overload

import numpy as np
from numpy.typing import NDArray
from typing_extensions import Unpack

import opdock
from opdock_io._datasets.catalog import Catalog
from opdock_io._datasets.options import Options, OtherOptions, checked
from opdock_io._datasets.source import Source
from opdock_io._examples.parsing.decoder import BytesDecoder, Decoder, NamedBytesDecoder
from opdock_io._files.patterns import Files, is_remote
from opdock_io._files.pinned import pinned
from opdock_io._formats.choosing import Choice, make_reader, paths_and_reader
from opdock_io._reading.dataset import Dataset
from opdock_io.features import Features

if TYPE_CHECKING:
    from opdock_io._examples.parsing.sequences import SequenceExample

Strings: TypeAlias = NDArray[np.object_]


@overload
def read_records(
    files: Files, *, reader: Choice = None, batch_size: None = None, **options: Unpack[OtherOptions]
) -> Dataset[bytes]: ...
@overload
def read_records(
    files: Files, *, reader: Choice = None, batch_size: int, **options: Unpack[OtherOptions]
) -> Dataset[Strings]: ...
def read_records(files: Files, *, reader: Choice = None, **options: Unpack[Options]) -> Dataset:
    """The payloads of record files: `bytes`, or an array of them."""
    return Dataset(source_of(files, reader, options))


def read_examples(
    files: Files,
    features: Features | None = None,
    *,
    reader: Choice = None,
    **options: Unpack[Options],
) -> Dataset[dict[str, Any]]:
    """The Examples in record files, as dicts. With no spec, every feature that is there."""
    from opdock_io._examples.parsing.serialized import example_decoder  # Compiles on import.
    from opdock_io._reading.misspelt import check_keys

    source = source_of(files, reader, options, example_decoder(features))
    check_keys(source.reader, source.paths, features)
    return Dataset(source)


def read_sequence_examples(
    files: Files,
    context_features: Features | None = None,
    sequence_features: Features | None = None,
    *,
    reader: Choice = None,
    **options: Unpack[Options],
) -> "Dataset[SequenceExample]":
    """The SequenceExamples in record files, as (context, feature_lists, lengths)."""
    from opdock_io._examples.parsing.sequences import SequenceExampleDecoder  # Compiles on import.
    from opdock_io._reading.misspelt import check_keys

    decoder = SequenceExampleDecoder(context_features, sequence_features)
    source = source_of(files, reader, options, decoder)
    check_keys(source.reader, source.paths, context_features, sequence_features)
    return Dataset(source)


@overload
def read_lines(
    files: Files,
    *,
    skip_header_lines: int = 0,
    compression: str | None = "auto",
    batch_size: None = None,
    **options: Unpack[OtherOptions],
) -> Dataset[bytes]: ...
@overload
def read_lines(
    files: Files,
    *,
    skip_header_lines: int = 0,
    compression: str | None = "auto",
    batch_size: int,
    **options: Unpack[OtherOptions],
) -> Dataset[Strings]: ...
def read_lines(
    files: Files,
    *,
    skip_header_lines: int = 0,
    compression: str | None = "auto",
    **options: Unpack[Options],
) -> Dataset:
    """The lines of text files, as `bytes` without their LF or CRLF."""
    reader = make_reader(
        "TextLineReader", skip_header_lines=skip_header_lines, encoding=compression or "none"
    )
    return Dataset(source_of(files, reader, options))


@overload
def read_fixed_records(
    files: Files,
    record_bytes: int,
    *,
    header_bytes: int = 0,
    footer_bytes: int = 0,
    hop_bytes: int = 0,
    compression: str | None = "auto",
    batch_size: None = None,
    **options: Unpack[OtherOptions],
) -> Dataset[bytes]: ...
@overload
def read_fixed_records(
    files: Files,
    record_bytes: int,
    *,
    header_bytes: int = 0,
    footer_bytes: int = 0,
    hop_bytes: int = 0,
    compression: str | None = "auto",
    batch_size: int,
    **options: Unpack[OtherOptions],
) -> Dataset[Strings]: ...
def read_fixed_records(
    files: Files,
    record_bytes: int,
    *,
    header_bytes: int = 0,
    footer_bytes: int = 0,
    hop_bytes: int = 0,
    compression: str | None = "auto",
    **options: Unpack[Options],
) -> Dataset:
    """Records of `record_bytes` each, between a header and a footer."""
    reader = make_reader(
        "FixedLengthRecordReader",
        record_bytes=record_bytes,
        header_bytes=header_bytes,
        footer_bytes=footer_bytes,
        hop_bytes=hop_bytes,
        encoding=compression or "none",
    )
    return Dataset(source_of(files, reader, options))


def read_files(files: Files, *, with_paths: bool = False, **options: Unpack[Options]) -> Dataset:
    """The contents of each file or, `with_paths`, (path, contents) pairs."""
    decoder = NamedBytesDecoder() if with_paths else BytesDecoder()
    return Dataset(source_of(files, "WholeFileReader", options, decoder))


def read(
    files: Files,
    reader: Choice = None,
    *,
    reader_attrs: Mapping[str, Any] | None = None,
    **options: Unpack[Options],
) -> Dataset:
    """`read_records`, with attributes for the op that `reader` names."""
    if reader_attrs and not isinstance(reader, opdock.Reader):
        reader = make_reader(reader or "TFRecordReader", **reader_attrs)
    return Dataset(source_of(files, reader, options))


def source_of(
    files: Files, reader: Choice, options: Options, decoder: Decoder | None = None
) -> Source:
    fields, (found, reader) = checked(options), paths_and_reader(files, reader)
    paths = pinned(found)
    catalog = Catalog(reader, paths, fields.pop("record_counts", None), fields.pop("index", None))
    kind = Source
    if fields.get("shuffle") == "global":
        from opdock_io._datasets.global_order import GlobalSource  # Compiles on import.

        kind = GlobalSource
    cuts = fields.get("shuffle") is True and not is_remote(paths[0])
    return kind(reader, paths, decoder or BytesDecoder(), catalog, cuts=cuts, **fields)
