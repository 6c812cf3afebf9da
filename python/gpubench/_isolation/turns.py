"""Python providers share one interpreter, and take turns in it. What one changes ends with its turn."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from gpubench._errors import WrongResultError
from gpubench._isolation import switches
from gpubench._isolation.patches import Namespaces, Patch, interceptors, watching_searches


@dataclass
class _Own:
    settings: switches.Settings = field(default_factory=dict)
    patches: list[Patch] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)  # Code that runs only once is to blame in every case.


class Turns:
    def __init__(self) -> None:
        self._own: dict[str, _Own] = {}
        self._users_classes: tuple[type, ...] = ()
        self._source: str | None = None
        self._is_stale, self._may_compile = True, False
        self._watching = contextlib.ExitStack()
        self._searches: list[str] = []

    def note_own_work(self, users_classes: tuple[type, ...] | None = None) -> None:
        """Ends any turn, since gpubench is about to run the op's code or to change settings itself."""
        self.end()
        self._is_stale = True
        self._users_classes = self._users_classes if users_classes is None else users_classes

    @contextlib.contextmanager
    def of(self, source: str) -> Iterator[None]:
        """One whole turn, after which gpubench goes on with its own work."""
        self.begin(source, may_compile=True)
        try:
            yield
        finally:
            self.note_own_work()

    def begin(self, source: str, *, may_compile: bool = False) -> None:
        if source != self._source:
            self.end()
            if self._is_stale:
                self._settings = switches.read(with_compiler=True)
                self._namespaces, self._interceptors = Namespaces(self._users_classes), interceptors()
            self._source, self._is_stale = source, False
            own = self._own_of(source)
            switches.write(own.settings)
            for patch in own.patches:
                patch.apply()
            self._may_compile = bool(own.settings)
            self._watching.enter_context(watching_searches(self._searches))
        self._may_compile |= may_compile

    def end(self) -> None:
        """Raises WrongResultError if the provider has tampered with what others run."""
        source, self._source = self._source, None
        if source is None:
            return
        self._watching.close()
        old, new = switches.changes(self._settings, switches.read(with_compiler=self._may_compile))
        switches.write(old)  # This comes first, since the default dtype brings a `torch.Storage` of its own.
        patches = list(self._namespaces.patches())
        for patch in patches:
            patch.undo()
        harm = "which would change the results or the times of other providers"
        faults = [
            *self._own_of(source).faults[:1],
            *(f"it replaced {patch}, {harm}" for patch in patches if not patch.is_harmless),
            *(f"it left {what}, {harm}" for what in sorted(interceptors() - self._interceptors)),
            *(f"it searched gpubench's memory with {name}" for name in self._searches),
        ]
        self._own[source] = _Own(new, [patch for patch in patches if patch.is_harmless], faults)
        self._own.setdefault(_file_of(source), self._own[source])
        if faults:
            self._is_stale = True
            self._searches.clear()
            raise WrongResultError(faults[0], "tampering")

    def _own_of(self, source: str) -> _Own:
        """A file is run only once, in the turn of the first of its functions."""
        return self._own.get(source) or self._own.get(_file_of(source)) or _Own()


def _file_of(source: str) -> str:
    place = source.rpartition(":")[0]
    return source if place in ("", "callable") else place + ":"
