"""The `Runtime`: a set of plugins, and their registries."""

from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from typing_extensions import Self

from opdock._plugins import discovery
from opdock._plugins.discovery import Plugin
from opdock._plugins.registry import Registration, Registry, S


class Runtime:
    """Registries over `plugins`: modules or objects with hooks. None discovers the installed ones.

    `env` replaces the platform's Env. Nothing is loaded before the first lookup. Lookups take no
    lock, so that a fork or an import inside one cannot deadlock: racing threads keep one result.
    """

    def __init__(self, plugins: Iterable[object] | None = None, env: Any = None) -> None:
        self._given = None if plugins is None else list(plugins)
        self.cache: dict[Hashable, Any] = {}  #: For any plugin's state that should last as long.
        # What the layers above have looked up. Each is read on every call, so it has its own name.
        self.env = env
        self.file_systems: dict[str, Any] = {}
        self.ops: dict[str, Any] = {}
        self.kernels: dict[Any, Any] = {}
        self.calls: dict[Any, Any] = {}

    @contextmanager
    def activate(self) -> Iterator[Self]:
        """Makes this the runtime of the current thread or task, and of the work that it starts."""
        token = _current.set(self)
        try:
            yield self
        finally:
            _current.reset(token)

    def plugins(self) -> list[Plugin]:
        if Plugin not in self.cache:
            found = discovery.discover() if self._given is None else map(_load, self._given)
            self.cache.setdefault(Plugin, list(found))
        return list(self.cache[Plugin])

    def registry(self, record_type: type[S]) -> Registry[S]:
        if record_type not in self.cache:
            found = (Registration(p.name, spec) for p in self.plugins() for spec in p.registrations)
            wanted = (each for each in found if isinstance(each.spec, record_type))
            self.cache.setdefault(record_type, Registry(wanted))
        registry: Registry[S] = self.cache[record_type]
        return registry

    def failures(self) -> str:
        """Sentences that name the broken plugins, to append to a not-found error."""
        return "".join(
            f" The plugin {plugin.name!r} failed to load: {plugin.error}"
            for plugin in self.plugins()
            if plugin.error
        )


def _load(plugin: object) -> Plugin:
    name = getattr(plugin, "__name__", type(plugin).__name__)
    return discovery.load(name, getattr(plugin, "__version__", ""), lambda: plugin)


_current = ContextVar("opdock.runtime", default=Runtime())  # noqa: B039
current_runtime = _current.get


def plugins() -> list[Plugin]:
    """The plugins, broken ones included."""
    return current_runtime().plugins()
