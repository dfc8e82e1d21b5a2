"""The process behind `private_server`: `vibeasr serve`, tied to its parent by two pipes.

It writes one line on standard output: its URL, or why it cannot start. It ends when standard input
has something to read or closes, which the operating system sees to if the parent is killed.
"""

import logging
import os
import signal
import sys
import threading

from . import app, terminal


def main() -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    # The parent reports a refusal itself.
    logging.getLogger("livekit_vibeasr.server").setLevel(logging.WARNING)
    with open(os.dup(1), "w", encoding="utf-8", errors="replace", buffering=1) as parent:
        os.dup2(2, 1)  # What a library prints is not a reply.

        def reply(line: str) -> None:
            print(line, file=parent)

        with terminal.showing_logs():
            try:
                app(["serve", "--port=0", *sys.argv[1:]], obj=reply, standalone_mode=False)
            except Exception as error:
                reply(terminal.explain(error))


def _end_with_parent() -> None:
    """The server has nothing to save. Any process that it started is in its group."""
    os.read(0, 1)
    if sys.platform != "win32" and os.getpgrp() == os.getpid():
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(0)


if __name__ == "__main__":
    main()
