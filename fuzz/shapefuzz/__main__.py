"""Where the command starts. It imports nothing more until a Ctrl-C can no longer cause a traceback."""

import gc
import os
import signal

_YOUNG_OBJECTS = 500_000


def main() -> None:
    """Make an early Ctrl-C exit quietly, and only then import the command, which is slow, and run it."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: os._exit(130))  # nothing exists yet that would need tidying

    # Formulas, graphs and modules are many small objects that live long, so collecting often finds nothing.
    gc.set_threshold(_YOUNG_OBJECTS)
    from shapefuzz.cli import main as command

    command.main()


if __name__ == "__main__":
    main()
