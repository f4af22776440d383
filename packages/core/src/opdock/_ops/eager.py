"""Selects an op's device and kernel, and runs it."""

from collections.abc import Sequence
from typing import Any

from opdock import devices
from opdock._ops.kernel import Kernel, Prepared
from opdock._ops.lookup import importable, kernels_of
from opdock._plugins.hooks import DeviceSpec, KernelSpec
from opdock._plugins.registry import Registration
from opdock._plugins.runtime import Runtime, current_runtime
from opdock.devices import HOST, Device, constraint
from opdock.errors import FailedPreconditionError, NotFoundError, OpError


class _Kernels(dict[tuple[str, str | None], Kernel | None]):
    """One op's kernels by device type and dtype, each looked up on first use."""

    def __init__(self, op: Kernel, runtime: Runtime) -> None:
        self.op, self.registry = op, runtime.registry(KernelSpec)
        self.registered = kernels_of(op.name)
        # An op that no plugin registers runs its own kernel, even under a name that one does.
        self.plugin = next((p for p, each in importable(self.registered) if each is op), None)
        self.type_attr = op.definition.type_attr or ""
        self.host_only = not runtime.registry(DeviceSpec).candidates

    def __missing__(self, key: tuple[str, str | None]) -> Kernel | None:
        (device_type, dtype), name = key, self.op.name
        if self.plugin is None and device_type == "CPU":
            return self.setdefault(key, self.op)
        exact = (name, device_type, dtype), (name, "*", dtype)
        generic = (name, device_type, None), (name, "*", None)
        # A kernel for numbers cannot serve variants, whatever its priority.
        found = self.registry.find(*exact) if dtype == "variant" else None
        found = found or self.registry.find(*exact, *generic)
        return self.setdefault(key, self._agreeing(found) if found else None)

    def _agreeing(self, found: Registration[KernelSpec]) -> Kernel:
        kernel: Kernel = found.load()
        ours, theirs = self.op.definition, kernel.definition
        if self.plugin is not None and (str(ours), ours.effect) != (str(theirs), theirs.effect):
            raise FailedPreconditionError(
                f"The plugins {self.plugin!r} and {found.plugin!r} disagree on the op "
                f"{self.op.name!r}: {ours} against {theirs}."
            )
        return kernel

    def miss(self, places: list[Device], dtype: str | None) -> NotFoundError:
        existing = [
            f"{'any array API device' if spec.device == '*' else spec.device} for "
            f"{spec.dtype or 'any dtype'} (from {plugin})"
            for plugin, spec in self.registered
        ]
        return NotFoundError(
            f"The op {self.op.name} has no kernel{f' for {dtype}' if dtype else ''} on "
            f"{' or '.join(dict.fromkeys(place.device_type for place in places))}. Its kernels "
            f"are: {'; '.join(sorted(existing)) or 'CPU'}.{current_runtime().failures()}"
        )


def _kernels_of(op: Kernel) -> _Kernels:
    runtime = current_runtime()
    kernels: _Kernels | None = runtime.kernels.get(op)
    return runtime.kernels.setdefault(op, _Kernels(op, runtime)) if kernels is None else kernels


def execute(op: Kernel, inputs: list[Any], attrs: dict[str, Any]) -> Any:
    kernels = current_runtime().kernels.get(op) or _kernels_of(op)
    dtype = attrs.get(kernels.type_attr)
    is_plain = constraint() is None and (kernels.host_only or _home(inputs) is HOST)
    if is_plain and (kernel := kernels["CPU", dtype]):
        return kernel.compute(inputs, attrs)
    device = choose_device(op, inputs, attrs)
    kernel = kernels[device.device_type, dtype]
    assert kernel is not None
    placed = [_placed(value, device) for value in inputs]
    if device is HOST:
        return kernel.compute(placed, attrs)
    with devices.device(device.parsed_name), device.activate():
        return devices._mark(kernel.compute(placed, attrs), device)


def prepare(op: Kernel, specs: list[Any], attrs: dict[str, Any]) -> Prepared | None:
    """What `execute` does in this runtime with no device constraint, or None if the host cannot.

    `specs` has a `TensorSpec` for each tensor, which is NumPy's unless a plugin's device holds it.
    """
    kernels = _kernels_of(op)
    try:
        kernel = kernels["CPU", attrs.get(kernels.type_attr)]
    except OpError:  # `execute` raises it.
        return None
    if kernel is None:
        return None
    return (
        Prepared(kernel, attrs, specs) if kernels.host_only else _Placing(op, kernel, attrs, specs)
    )


class _Placing(Prepared):
    """Leaves to `execute` the calls whose inputs are on another device."""

    def __init__(self, op: Kernel, kernel: Kernel, attrs: dict[str, Any], specs: list[Any]) -> None:
        super().__init__(kernel, attrs, specs)
        on_host = self.function
        self.function = lambda *xs: on_host(*xs) if _home(xs) is HOST else execute(op, [*xs], attrs)

    def explain(self, error: Exception, inputs: Sequence[Any]) -> None:
        if _home(inputs) is HOST:
            super().explain(error, inputs)


def choose_device(op: Kernel, inputs: list[Any], attrs: dict[str, Any]) -> Device:
    """Among the allowed devices that have a kernel: that of the inputs, or else the first."""
    kernels, wanted, home = _kernels_of(op), constraint(), _home(inputs)
    dtype = attrs.get(kernels.type_attr)
    for device in (home, HOST):  # Tried first, so that other devices' libraries stay unloaded.
        is_allowed = not wanted or wanted.matches(device.parsed_name)
        if is_allowed and kernels[device.device_type, dtype]:
            return device
    allowed = devices.matching(wanted or "")
    for device in allowed:
        if kernels[device.device_type, dtype]:
            return device
    raise kernels.miss(allowed, dtype)


def _home(inputs: Sequence[Any]) -> Device:
    """The device of the first input that is not on the host."""
    for value in inputs:
        device = _home(value) if type(value) is list else devices.device_of(value)
        if device is not HOST:
            return device
    return HOST


def _placed(value: Any, device: Device) -> Any:
    if type(value) is list:
        return [devices.copy_to(item, device) for item in value]
    return devices.copy_to(value, device)
