"""The command line. Each command imports its work only when it runs, so `--help` is quick."""

import sys
from collections.abc import Sequence

from rlx.cli import arguments, commands, exits


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command. The status is 0 when done, 2 for bad input and 1 for other failures."""
    try:
        flags = arguments.parse(sys.argv[1:] if argv is None else argv)
        return commands.BY_NAME[flags.command](flags) or 0
    except (Exception, KeyboardInterrupt) as error:
        return exits.after(error, owns_process=argv is None)
