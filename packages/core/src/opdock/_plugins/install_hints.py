"""Which first-party package serves a name, for the errors raised when it is not installed."""

import os
import re

PLATFORM_PACKAGE = "opdock-platform-windows" if os.name == "nt" else "opdock-platform-posix"
# No index has the parts, so a command must name those that a part needs as well.
_NEED_PROTOS = ("opdock-execution", "opdock-kernels-io", "opdock-variant-ops")

_OP_PACKAGES = {
    "opdock-kernels-io": r"(Read|Write)File|MatchingFiles|Decode(Raw|Compressed)|(Save|Restore)V2"
    r"|(Parse|Serialize)Tensor|(Read|Parse)Chunk|Reader\w+"
    r"|(WholeFile|TFRecord|TextLine|FixedLengthRecord|Identity)Reader(V2)?",
    "opdock-kernels-image": r"Decode(Image|(AndCrop)?Jpeg|Png|Gif|Bmp|WebP)|ExtractJpegShape",
    "opdock-variant-ops": r"\w*TensorList\w*|Optional\w+",
    "opdock-execution": r"(Stateless)?(If|While)|(Stateful)?PartitionedCall|Const(Like)?"
    r"|Placeholder|NoOp|Backprop",
    "opdock-kernels-math": r"Add(N|V2)?|Sub|Mul|MatMul|RealDiv|Neg|Exp|Log|Sum|Mean|Less|Cast|Conj"
    r"|(Zeros|Ones)Like|Identity|Reshape|Pow|BiasAdd|Sigmoid|Tanh|Floor|Shape|ExpandDims|Fill"
    r"|Broadcast\w+|Pack|Unpack|ConcatV2|Split|StridedSlice|RandomUniform"
    r"|(Less|Greater|)Equal|Greater|Abs|Floor(Div|Mod)|CastLike|M(ax|in)imum|Select(V2)?|Sign|Sqrt"
    r"|Transpose|InvertPermutation",
}


def for_package(package: str) -> str:
    needed = ["opdock-protos", package] if package in _NEED_PROTOS else [package]
    if package == "opdock-kernels-image":
        needed = ["opdock-protos", "opdock-kernels-io", package]
    folders = " ".join(name.replace("opdock-", "./packages/") for name in needed)
    return f" Install {package}. In a clone of opdock, run `pip install {folders}`."


def for_op(name: str) -> str:
    for package, pattern in _OP_PACKAGES.items():
        if re.fullmatch(pattern, name):
            return for_package(package)
    return ""


def for_variants(op: str) -> str:
    return for_package("opdock-variant-ops") if op in ("AddN", "ZerosLike", "Conj") else ""


def for_scheme(scheme: str) -> str:
    if scheme in ("", "file"):
        return for_package(PLATFORM_PACKAGE)
    if scheme in ("s3", "gs", "gcs", "az", "http", "https", "hf", "memory", "ram"):
        return for_package("opdock-filesystem-fsspec")
    return ""
