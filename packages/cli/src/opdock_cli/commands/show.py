"""`opdock head` and `opdock cat`."""

import copy
import sys
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import Any, TypeAlias

import numpy as np

import opdock_io as io
from opdock.errors import InvalidArgumentError
from opdock.paths import redact
from opdock_cli.record_tables import table_lines
from opdock_cli.records import scan
from opdock_cli.text import counted, print_json, print_lines, say, screen_width, shown
from opdock_cli.tfds_folders import find_records

_Scan: TypeAlias = Callable[..., Generator[tuple[io.Block, int], None, None]]


def cat(full: bool, **options: Any) -> None:
    show(full=full or not sys.stdout.isatty(), **options)


def show(
    paths: Sequence[str],
    reader: str | None,
    split: str | None,
    columns: list[str] | None,
    limit: int | None,
    as_json: bool,
    full: bool,
    shuffle: bool = False,
    seed: int | None = None,
    images: str | None = None,
    force: bool = False,
) -> None:
    files, counts, chosen = find_records(paths, reader, split, any_split=limit is not None)
    read = partial(scan, files, chosen, len, counts=counts, decodes=limit is None)
    most = sys.maxsize if limit is None else limit
    blocks = _sample(read, most, seed) if shuffle else _first(read, most)
    stretches: Iterable[io.Stretch] = (each for block in blocks for each in io.decode_block(block))
    if columns:
        stretches = _chosen(stretches, columns)
    if images is not None:
        from opdock_cli.pictures import write_pictures

        count = write_pictures(stretches, images, files, force)
        if as_json:
            print_json({"path": redact(images), "images": count})
        else:
            print(f"Wrote {counted(count, 'image')} to {shown(images)}")
    elif as_json:
        for stretch in _noting_bytes(stretches):
            sys.stdout.buffer.write(io.to_json_lines(stretch))
    else:
        stretches = _noting_bytes(stretches)
        for lines in table_lines(stretches, screen_width(), full, len(files) > 1, shuffle):
            print_lines(lines)


def _first(read: _Scan, left: int) -> Iterator[io.Block]:
    with closing(read(hides_progress=sys.stdout.isatty())) as blocks:
        while left and (found := next(blocks, None)):
            block = found[0][:left]
            left -= len(block)
            yield block


def _sample(read: _Scan, count: int, seed: int | None) -> Iterator[io.Block]:
    """The records with the lowest random keys, which are those that `convert` would draw."""
    random, best = np.random.default_rng(seed), list[tuple[float, io.Block]]()
    for block, size in read() if count else ():
        keys = random.random(size)
        rows = np.flatnonzero(keys < (best[-1][0] if len(best) == count else 1))
        for row in rows[np.argsort(keys[rows])[:count]].tolist():
            best.append((keys[row], copy.deepcopy(block[row : row + 1])))  # Frees the rest.
        best = sorted(best, key=lambda pair: pair[0])[:count]
    return (block for _, block in best)


def _chosen(stretches: Iterable[io.Stretch], columns: list[str]) -> Iterator[io.Stretch]:
    choice = io.FeatureChoice(columns)
    for stretch in stretches:
        if stretch.form == "bytes":
            raise InvalidArgumentError(
                f"record {stretch.block.first:,} is no Example, and has no features to choose.",
                path=stretch.block.path,
            )
        features, lists = map(choice.of, (stretch.features, stretch.feature_lists))
        yield stretch._replace(features=features, feature_lists=lists)
    choice.check()


def _noting_bytes(stretches: Iterable[io.Stretch]) -> Iterator[io.Stretch]:
    noted = set()
    for stretch in stretches:
        block = stretch.block
        if stretch.form == "bytes" and block.path not in noted:
            noted.add(block.path)
            say(
                "note",
                f"{block.path}: record {block.first:,} is not an Example or a SequenceExample. "
                "Such records are shown as bytes.",
            )
        yield stretch
