"""Reads a row, its limit and the caps from each line of input, and answers with what its trial said."""

import asyncio
import gc
import json
import logging
import os
import resource
import signal
import sys
import traceback

from tests.inputs.limits import TRIALS

# For a trial that hangs, which the cap on processor time does not end.
_WALL_SECONDS = 170


def try_under_caps(row, limit, mebibytes, seconds):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_DATA, (mebibytes << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds + 1))
    signal.alarm(_WALL_SECONDS)
    try:
        # The process ends next, so nothing that the trial has left running is waited for.
        return {"said": [said[:5000] for said in asyncio.new_event_loop().run_until_complete(TRIALS[row].run(limit))]}
    except Exception:
        return {"fault": traceback.format_exc()}


def serve():
    logging.disable()
    gc.freeze()
    for line in sys.stdin:
        if not (child := os.fork()):
            print(json.dumps(try_under_caps(**json.loads(line))), flush=True)
            os._exit(0)
        if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            cause = signal.Signals(-code).name if code < 0 else code
            print(json.dumps({"fault": f"it ended with {cause}"}), flush=True)


if __name__ == "__main__":
    serve()
