"""The command line. Each command imports its work only when it runs, so `--help` is quick."""

import os
import sys
from collections.abc import Sequence

from rlx.cli import arguments, commands, exits


def main(argv: Sequence[str] | None = None) -> int:
    """Runs one command. The status is 0 when done, 2 for bad input and 1 for other failures."""
    # transformers would otherwise announce that PyTorch, which rlx does not use, is missing.
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    try:
        flags = arguments.parse(sys.argv[1:] if argv is None else argv)
        return commands.BY_NAME[flags.command](flags) or 0
    except (Exception, KeyboardInterrupt) as error:
        return exits.after(error, owns_process=argv is None)
