"""Ends a piece of work at a chosen step, with a real signal or a full disk."""

import os
import signal
import sys
import traceback
import warnings

_STEPS = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "open"}


def ended_at(step, ending, work, *arguments):
    """Whether `work`, in a child process, got as far as its `step`-th change to a file.

    `ending` is the signal that the child then sends itself, or the number of an error.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The child uses none of JAX's threads.
        child = os.fork()
    if child:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, 3, -ending), status
        return status != 0
    left = step

    def watch(event, details):
        nonlocal left
        if event in _STEPS and (event != "open" or details[2] & os.O_CREAT):
            left -= 1
            if left == -1:
                if not isinstance(ending, signal.Signals):
                    raise OSError(ending, os.strerror(ending))
                os.kill(os.getpid(), ending)

    status = 1
    try:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        sys.addaudithook(watch)
        work(*arguments)
        status = 0 if left >= 0 else 3
    except BaseException:
        if left < 0:
            status = 3
        else:
            traceback.print_exc()
    finally:
        os._exit(status)
