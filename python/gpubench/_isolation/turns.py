"""Python providers share one interpreter, and take turns in it. What one changes ends with its turn."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, field, replace

from gpubench._errors import WrongResultError
from gpubench._isolation import switches
from gpubench._isolation.patches import Namespaces, Patch, interceptors, watching_searches


@dataclass
class _Own:
    settings: switches.Settings = field(default_factory=dict)
    patches: list[Patch] = field(default_factory=list)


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

    def begin(self, source: str, *, may_compile: bool = False) -> None:
        if source != self._source:
            self.end()
            if self._is_stale:
                self._settings = switches.read(with_compiler=True)
                self._namespaces, self._interceptors = Namespaces(self._users_classes), interceptors()
            self._source, self._is_stale, self._may_compile = source, False, False
            # A file is run only once, for the first of its functions.
            own = self._own.get(source) or self._own.get(_file_of(source)) or _Own()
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
        self._own[source] = _Own(new, [patch for patch in patches if patch.is_librarys])
        self._own.setdefault(_file_of(source), replace(self._own[source]))
        harm = "which would change the results or the times of other providers"
        faults = [f"it replaced {patch}, {harm}" for patch in patches if not patch.is_librarys]
        faults += [f"it left {what}, {harm}" for what in sorted(interceptors() - self._interceptors)]
        faults += [f"it searched gpubench's memory with {name}" for name in self._searches]
        if faults:
            self._is_stale = True
            self._searches.clear()
            raise WrongResultError(faults[0], "tampering")


def _file_of(source: str) -> str:
    place = source.rpartition(":")[0]
    return source if place in ("", "callable") else place + ":"
