"""Carries results and exceptions out of a callback, through which Python cannot raise."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from pathlib import Path

from gpubench._engine import DECLINED, FAILED, OK, Result

_PACKAGE = str(Path(__file__).parent)


def _traceback_text(error: BaseException) -> str:
    """Without this package's outer frames, which tell the user nothing."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename.startswith((_PACKAGE, "<frozen")):
        frames = frames.tb_next
    return "".join(traceback.format_exception(type(error), error, frames)).rstrip()


class Replies:
    def __init__(self) -> None:
        self.interrupted = False
        self._message = b""  # the engine reads it after the callback has returned

    def answer(self, result: Result, work: Callable[[], str | None]) -> None:
        try:
            if self.interrupted:
                raise KeyboardInterrupt
            status, text = OK, work() or ""
        except NotImplementedError as error:
            status, text = DECLINED, str(error) or "it is not implemented"
        except BaseException as error:
            self.interrupted = isinstance(error, KeyboardInterrupt)
            status, text = FAILED, _traceback_text(error)
        self._message = text.encode(errors="replace")
        result.status, result.message = status, self._message

    def raise_interruption(self) -> None:
        if self.interrupted:
            raise KeyboardInterrupt
