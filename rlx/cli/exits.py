"""How a command ends when it fails: its message and its exit status."""

import os
import sys
import traceback

from rlx.errors import InputError, RunError


def after(error: BaseException, owns_process: bool) -> int:
    """Reports `error`. Returns the exit status, or exits with it where waiting could hang."""
    if isinstance(error, InputError | RunError):
        print(f"rlx: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else _leave_alone(1)
    if isinstance(error, KeyboardInterrupt):
        print(f"rlx: {str(error) or 'Interrupted.'}", file=sys.stderr)
        signal = getattr(error, "signal_number", 2)
        # A normal exit would also wait for the device's program, which may be a whole evaluation.
        return getattr(error, "exit_status", None) or _leave_alone(128 + signal, owns_process)
    if isinstance(error, BrokenPipeError):  # As in `rlx list | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    traceback.print_exception(error)
    return _leave_alone(1)


def _leave_alone(status: int, at_once: bool = False) -> int:
    """A normal exit would wait at a barrier for hosts that may be busy, or gone."""
    jax = sys.modules.get("jax")
    if jax and (at_once or jax.distributed.is_initialized()):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(status)
    return status
