"""The public way to read a model's weights, however it was saved."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from typing_extensions import Self

import opdock
from opdock import Tensor, paths
from opdock.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    suggest,
)
from opdock.paths import PathLike
from opdock_io._checkpoint.bundle import prefix_of, split_query
from opdock_io._checkpoint.layout import TensorInfo
from opdock_io._checkpoint.legacy import is_sharded
from opdock_io._checkpoint.locating import SAVED_MODEL_NAMES, saved_model_file
from opdock_io._checkpoint.reading import Checkpoint, UnknownTensorError
from opdock_io._checkpoint.state import STATE_NAME
from opdock_io._files.patterns import is_remote, stat_if_present
from opdock_io._weights import graphs, names, roles
from opdock_protos.saved_model import TrackableObjectGraph
from opdock_protos.schema import parse

_NOT_NUMBERS = ("string", "variant", "resource")
_FOLDER_FILES = (STATE_NAME, *SAVED_MODEL_NAMES)
_KERAS_SUFFIXES = (".h5", ".hdf5", ".keras")


def load_weights(path: PathLike, *, everything: bool = False) -> dict[str, np.ndarray]:
    """The numbers in a checkpoint, SavedModel or frozen GraphDef, by their readable names.

    Optimisers, metrics and counters are left out, unless `everything` is asked for.
    """
    with Weights(path, everything=everything) as weights:
        dtypes = weights._source.get_variable_to_dtype_map()
        wanted = [name for name, key in weights.keys.items() if dtypes[key] not in _NOT_NUMBERS]
        return dict(weights.load(wanted, keeps_all=True))


class Weights:
    """What `load_weights` would read, and any strings among it, to list or to load in turn.

    With `raw`, it is every entry under its stored name.
    """

    def __init__(self, path: PathLike, *, everything: bool = False, raw: bool = False) -> None:
        self._saved_model: str | None = None
        self._source = self._open(paths.absolute(paths.expand_home(path)), everything or raw)
        #: The checkpoint's prefix, or the graph's file.
        self.path = self._source.prefix
        stored = list(self._source)
        chosen = {key: key for key in stored} if raw else self._named(stored, everything)
        #: The stored name for each readable one, in the order of the readable ones.
        self.keys = {chosen[key]: key for key in sorted(chosen, key=chosen.__getitem__)}
        #: The stored names of the other entries.
        self.left_out = [key for key in stored if key not in chosen]

    @property
    def signatures(self) -> list[graphs.Signature]:
        """Those of a SavedModel. Nothing else has any."""
        return graphs.signatures_of(self._meta_graphs)

    def info(self, name: str) -> TensorInfo:
        return self._source.info(self._key(name))

    def load(
        self, names: Iterable[str] | None = None, *, keeps_all: bool = False
    ) -> Iterator[tuple[str, Tensor]]:
        """Yields (name, tensor) for `names`, or for all, as `Checkpoint.load` does."""
        names = [names] if isinstance(names, str) else list(self.keys if names is None else names)
        loaded = self._source.load(list(map(self._key, names)), keeps_all=keeps_all)
        return ((name, next(loaded)[1]) for name in names)

    def close(self) -> None:
        self._source.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Weights({paths.redact(self.path)!r})"

    def _open(self, path: str, accepts_variables: bool) -> Checkpoint | graphs.Constants:
        folder, name = paths.split(path)
        if is_graph_file(path, by_any_name=not is_remote(path)):  # A web folder is a page.
            graph = graphs.read_graph(path)
            if not accepts_variables and (variables := graphs.variables_in(graph)):
                raise FailedPreconditionError(
                    f"{path} is not frozen: it has variables, such as {variables[0]!r}, and not "
                    "their values.",
                    remedy="Load its checkpoint, or ask for everything to get its constants.",
                )
            return graphs.Constants(path, graph)
        if name.endswith(_KERAS_SUFFIXES) and _is_file(path):
            raise InvalidArgumentError(
                f"{path} is in one of Keras's own formats, which hold HDF5.",
                remedy="Read it with h5py, or save a SavedModel with model.export(folder).",
            )
        try:
            checkpoint = Checkpoint(path)
        except NotFoundError:
            self._saved_model = saved_model_file(folder if name in SAVED_MODEL_NAMES else path)
            if not self._saved_model:
                raise
            return self._frozen(self._saved_model)
        inner, name = paths.split(checkpoint.prefix)
        if name == paths.split(inner)[1] == "variables":
            self._saved_model = saved_model_file(paths.split(inner)[0])
        return checkpoint

    def _frozen(self, saved_model: str) -> graphs.Constants:
        graph = self._meta_graphs[0].graph_def
        if variables := graphs.variables_in(graph):
            raise NotFoundError(
                f"{saved_model} has variables, such as {variables[0]!r}, but there is no "
                "variables/variables.index beside it.",
                remedy="Copy the whole folder.",
            ) from None
        return graphs.Constants(saved_model, graph)

    def _named(self, stored: list[str], everything: bool) -> dict[str, str]:
        """The readable name for each key that is wanted."""
        source = self._source
        if isinstance(source, graphs.Constants):
            dtypes = source.get_variable_to_dtype_map()  # Its strings are messages and file names.
            numbers = [key for key in stored if dtypes[key] not in _NOT_NUMBERS]
            return {key: key for key in numbers if everything or key not in source.in_functions}
        if not any("/.ATTRIBUTES/" in key for key in stored) and roles.OBJECT_GRAPH not in source:
            return {key: key for key in stored if everything or not roles.is_state_by_name(key)}
        nodes = _object_graph(source)
        variables, scopes = names.variables_of(nodes), functools.cache(self._scopes)
        state = roles.state_keys(nodes) | names.unused_copies(variables, scopes)
        state.update(key for key in stored if key not in variables and roles.is_state_by_name(key))
        own = names.readable_names(
            (key for key in stored if key not in state), variables, scopes, ()
        )
        if not everything:
            return own
        # They are named second, so that asking for them changes no weight's name.
        others = (key for key in stored if key in state and key != roles.OBJECT_GRAPH)
        return own | names.readable_names(others, variables, scopes, set(own.values()))

    @functools.cached_property
    def _meta_graphs(self) -> list[Any]:
        return graphs.read_meta_graphs(self._saved_model) if self._saved_model else []

    def _scopes(self) -> dict[int, str]:
        return graphs.scopes_of_variables(self._meta_graphs[0]) if self._meta_graphs else {}

    def _key(self, name: str) -> str:
        if name not in self.keys:
            raise UnknownTensorError(f"{self.path} has no {name!r}.{suggest(name, self.keys)}")
        return self.keys[name]


def is_graph_file(path: str, *, by_any_name: bool = False) -> bool:
    """A GraphDef starts with a node. Record files may end in .pb too, and start with a length."""
    name = paths.split(split_query(path)[0])[1]
    has_suffix = name.endswith(graphs.GRAPH_SUFFIXES)
    if not (has_suffix or by_any_name) or name in _FOLDER_FILES or prefix_of(path):
        return False
    if not _is_file(path):
        return False
    with opdock.env().file_system(path).open_read(path) as file:
        head = file.read(0, 8)
    starts_with_node = head.startswith(b"\n") and any(head[4:])
    return starts_with_node or name.endswith(".pbtxt")


def _is_file(path: str) -> bool:
    found = None if is_sharded(path) else stat_if_present(path)
    return found is not None and not found.is_directory


def _object_graph(checkpoint: Checkpoint) -> list[Any]:
    """None but TensorFlow 2 writes one. Without it, names come from the keys alone."""
    data = checkpoint.get(roles.OBJECT_GRAPH)
    try:
        nodes = list(parse(TrackableObjectGraph, data).nodes) if isinstance(data, bytes) else []
    except InvalidArgumentError:
        return []
    is_whole = all(0 <= child.node_id < len(nodes) for node in nodes for child in node.children)
    return nodes if is_whole else []
