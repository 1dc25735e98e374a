"""Where the command starts. It imports nothing more until a Ctrl-C can no longer cause a traceback."""

import os
import signal


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: os._exit(130))  # nothing exists yet that would need tidying

    from shapefuzz.cli import main as command

    command.main()


if __name__ == "__main__":
    main()
