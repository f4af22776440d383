"""The tree of features that features.json describes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

import opdock
from opdock.errors import InvalidArgumentError, NotFoundError
from opdock_tfds._arrays import Shape, known_sizes, map_strings, stacked


@dataclass(frozen=True)
class Tensor:
    """A leaf of the tree. `kind` is the name of its class in TFDS, and None is an unknown size."""

    kind: str
    shape: Shape
    dtype: str
    encoding: str = "none"
    optional: bool = False


@dataclass(frozen=True)
class _Labelled(Tensor):
    num_classes: int = 0
    names_file: str = field(default="", repr=False, compare=False)

    @cached_property
    def names(self) -> list[str]:
        """The name of each class, or its number where the folder has no names."""
        try:
            data = opdock.env().file_system(self.names_file).read_all(self.names_file)
        except NotFoundError:
            return list(map(str, range(self.num_classes)))
        names = list(filter(None, map(str.strip, data.decode("utf-8-sig").split("\n"))))
        if self.num_classes not in (0, len(names)):
            raise InvalidArgumentError(
                f"it has {len(names):,} names for {self.num_classes:,} classes.",
                path=self.names_file,
            )
        return names


@dataclass(frozen=True)
class ClassLabel(_Labelled):
    def int2str(self, label: int) -> str:
        if not 0 <= label < len(self.names):
            raise InvalidArgumentError(f"{label} is none of the {len(self.names):,} classes.")
        return self.names[label]

    def str2int(self, name: str) -> int:
        if name not in self.names:
            hint = opdock.errors.suggest(name, self.names)
            raise InvalidArgumentError(f"No class is called {name!r}.{hint}")
        return self.names.index(name)


@dataclass(frozen=True)
class Image(_Labelled):
    """The pixels of a LabeledImage are classes, which have `names`."""

    def decode(self, encoded: Any) -> Any:
        """The pixels of `bytes`, or of an array or `Ragged` of them, as `load` gives them."""
        return map_strings(self._decode_all, encoded)

    def _decode_all(self, strings: NDArray[Any]) -> Any:
        if not len(strings):
            return np.empty((0, *known_sizes(self.shape, 0)), self.dtype)
        try:
            return self._decode_alike(strings)
        except InvalidArgumentError:  # Their sizes differ, or one of them will fail again.
            return stacked([self._decode_alike(string) for string in strings])

    def _decode_alike(self, strings: Any) -> Any:
        from opdock_image import decode_image

        if self.dtype == "float32":  # A float's four bytes are stored as one RGBA pixel.
            return decode_image(strings, channels=4).view("<f4")
        has_frames = len(self.shape) == 4
        return decode_image(strings, self.shape[-1], self.dtype, expand_animations=has_frames)


@dataclass(frozen=True)
class Audio(Tensor):
    """With `lazy_decode`, a record has the bytes of a file in `file_format`, and no samples."""

    sample_rate: int | None = None
    file_format: str | None = None
    lazy_decode: bool = False


@dataclass(frozen=True)
class BBox(Tensor):
    bbox_format: str | None = None


@dataclass(frozen=True)
class Custom:
    """A class that is not TFDS's. `kind` is its name, which is never imported."""

    kind: str


@dataclass(frozen=True)
class Sequence:
    """A Sequence, Dataset or Video. Keys and attributes that it lacks are those of `feature`."""

    kind: str
    feature: "Feature"
    length: int | None = None

    def __getitem__(self, key: str) -> Any:
        return self.feature[key]  # type: ignore[index]

    def __iter__(self) -> Iterator[str]:
        return iter(self.feature)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "feature":  # As while it is being unpickled.
            raise AttributeError(name)
        value = getattr(self.feature, name)
        return (self.length, *value) if name == "shape" else value


@dataclass(frozen=True)
class FeaturesDict(Mapping[str, Any]):
    kind: str
    features: dict[str, "Feature"]

    def __getitem__(self, key: str) -> Any:
        return self.features[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.features)

    def __len__(self) -> int:
        return len(self.features)


Feature: TypeAlias = Tensor | Custom | Sequence | FeaturesDict
