"""Reads features.json in its three spellings. The classes that it names are only compared."""

from dataclasses import dataclass

from opdock_tfds._arrays import Shape
from opdock_tfds._features import (
    Audio,
    BBox,
    ClassLabel,
    Custom,
    Feature,
    FeaturesDict,
    Image,
    Sequence,
    Tensor,
)
from opdock_tfds._fields import Fields

MOST_LEVELS, MOST_DIMENSIONS, _LARGEST_SIZE = 32, 16, (1 << 31) - 1

_OWN_CLASSES = "tensorflow_datasets.core.features."
# For each field of the Feature message: its own message, and the classes that use it.
_FORMS = {
    "features_dict": ("FeaturesDict", "FeaturesDict"),
    "tensor": ("TensorFeature", "Tensor", "Scalar"),
    "class_label": ("ClassLabel", "ClassLabel"),
    "image": ("ImageFeature", "Image", "LabeledImage"),
    "video": ("VideoFeature", "Video"),
    "audio": ("AudioFeature", "Audio"),
    "bounding_box": ("BoundingBoxFeature", "BBoxFeature"),
    "text": ("TextFeature", "Text"),
    "translation": ("TranslationFeature", "Translation", "TranslationVariableLanguages"),
    "sequence": ("Sequence", "Sequence", "Dataset"),
}
_FORM_OF_MESSAGE = {f"tensorflow_datasets.{names[0]}": form for form, names in _FORMS.items()}
_FORM_OF_CLASS = {name: form for form, names in _FORMS.items() for name in names[1:]}
_DTYPES = {
    *("string", "bool", "float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
}
# Text may be optional, and does not say whether it is.
_TEXT = Tensor("Text", (), "string", optional=True)


def parse_features(text: bytes, path: str) -> Feature:
    return _feature(Fields.parse(text, path), (), 0)


def _feature(fields: Fields, names: tuple[str, ...], level: int) -> Feature:
    if level > MOST_LEVELS:
        raise fields.error(f"is nested more than {MOST_LEVELS} deep, which is the limit")
    name = fields.get("type", "") or fields.get("python_class_name", "")
    kind = name.rpartition(".")[2]
    if "type" in fields.values:
        form = _FORM_OF_MESSAGE.get(fields.get("proto_cls", ""))
        content = fields.find("content")
    elif form := next((form for form in _FORMS if fields.find(form) is not None), None):
        content = fields.find(form)
    elif name:
        content = fields.child("json_feature").get("json", "{}")
    else:
        raise fields.error("names no class of feature")
    is_message = form is not None
    if not form and not (form := _FORM_OF_CLASS.get(kind) if name.startswith(_OWN_CLASSES) else ""):
        return Custom(name)
    wrap = Fields.parse if isinstance(content, str) else Fields
    content = wrap(content, fields.path, fields.place)
    return _Node(kind or _FORMS[form][1], content, is_message, names, level).feature(form)


@dataclass
class _Node:
    kind: str
    fields: Fields
    #: Whether it is protobuf's JSON, which leaves zeros out.
    is_message: bool
    names: tuple[str, ...]
    level: int

    def feature(self, form: str) -> Feature:
        kind, fields = self.kind, self.fields
        match form:
            case "features_dict":
                children = (fields.child("features") if self.is_message else fields).values
                features = {key: self._child(children[key], key) for key in sorted(children)}
                return FeaturesDict(kind, features)
            case "sequence":
                length = fields.find("length")
                length = self._size("length", 0 if length is None and self.is_message else length)
                return Sequence(kind, self._child(fields.find("feature")), length)
            case "translation":
                return self._translation()
            case "video":
                length, *frame = self._shape() or (None, None, None, 3)
                return Sequence(kind, self._image("Image", tuple(frame)), length)
            case "image":
                return self._image(kind, self._shape() or (None, None, 3))
            case "class_label":
                count = self._size("num_classes", fields.find("num_classes")) or 0
                return ClassLabel(kind, (), "int64", num_classes=count, names_file=self._labels())
            case "text":
                return Tensor(kind, (None,), "int64") if fields.get("use_encoder", False) else _TEXT
            case "bounding_box":
                order = fields.get("bbox_format", "") or None
                return BBox(kind, (4,), "float32", bbox_format=order)
            case "audio":
                return Audio(
                    *(kind, self._shape(), self._dtype("int64"), self._encoding()),
                    sample_rate=fields.number("sample_rate") or None,
                    file_format=fields.get("file_format", "") or None,
                    lazy_decode=fields.get("lazy_decode", False),
                )
        is_optional = fields.get("optional", False)
        return Tensor(kind, self._shape(), self._dtype(""), self._encoding(), is_optional)

    def _child(self, value: object, *name: str) -> Feature:
        names = self.names + name
        fields = Fields(value, self.fields.path, f"the feature {'/'.join(names)!r:.200}")
        return _feature(fields, names, self.level + 1)

    def _translation(self) -> Feature:
        is_variable = self.fields.get("variable_languages_per_example", False)
        if is_variable or self.kind == "TranslationVariableLanguages":
            pair = FeaturesDict("FeaturesDict", {"language": _TEXT, "translation": _TEXT})
            return Sequence(self.kind, pair)
        return FeaturesDict(self.kind, dict.fromkeys(sorted(self.fields.texts("languages")), _TEXT))

    def _image(self, kind: str, shape: Shape) -> Image:
        dtype, label = self._dtype("uint8"), self.fields.child("label")
        is_shaped = len(shape) in (3, 4) and (shape[-1] or 0) <= 4  # An animation has 4 axes.
        if not is_shaped or dtype not in ("uint8", "uint16", "float32"):
            raise self.fields.error(f"is {dtype} of shape {shape}, which no image is")
        count = self._size("num_classes", label.find("num_classes")) or 0
        return Image(kind, shape, dtype, num_classes=count, names_file=self._labels())

    def _shape(self) -> Shape:
        holder = self.fields.child("shape") if self.is_message else self.fields
        sizes: list[object] = holder.get("dimensions" if self.is_message else "shape", [])
        if len(sizes) > MOST_DIMENSIONS:
            raise self.fields.error(f"has more than {MOST_DIMENSIONS} dimensions, the limit")
        return tuple(self._size("shape", size) for size in sizes)

    def _size(self, name: str, value: object) -> int | None:
        size = -1 if value is None else self.fields.integer(name, value, -1)
        if size > _LARGEST_SIZE:
            raise self.fields.error(f"has {size:,} in {name}, where the limit is {_LARGEST_SIZE:,}")
        return None if size < 0 else size

    def _dtype(self, default: str) -> str:
        dtype = self.fields.get("dtype", default)
        if dtype not in _DTYPES:
            raise self.fields.error(f"has the unknown dtype {dtype!r:.60}")
        return dtype

    def _encoding(self) -> str:
        encoding = self.fields.get("encoding", "").lower() or "none"
        if encoding not in ("none", "bytes", "zlib"):
            raise self.fields.error(f"has the unknown encoding {encoding!r:.60}")
        if encoding != "none" and self.fields.find("dtype") == "string":
            raise self.fields.error(f"has strings in the encoding {encoding}, which is for numbers")
        return encoding

    def _labels(self) -> str:
        name = "-".join(self.names).replace("/", ".")
        return f"{self.fields.path.removesuffix('features.json')}{name}.labels.txt"
