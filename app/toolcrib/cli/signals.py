"""Signal handling for commands that must clean up."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_STOPS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP", "SIGINT")]


@contextmanager
def unwinding_on_signal() -> Iterator[Callable[[], None]]:
    """Exit through `finally` blocks on a signal. After the yielded call, ignore signals."""

    def ignore() -> None:
        for each in _STOPS:
            signal.signal(each, signal.SIG_IGN)

    def unwind(number: int, _: object) -> None:
        ignore()
        raise SystemExit(f"toolcrib: Stopped by {signal.Signals(number).name} before it was done.")

    before = {each: signal.getsignal(each) for each in _STOPS}
    for each, handler in before.items():
        if handler != signal.SIG_IGN:  # as under nohup
            signal.signal(each, unwind)
    try:
        yield ignore
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
