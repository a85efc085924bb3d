"""Components that fail on request. Tests control them through files in $FAULT_DIRECTORY."""

import ctypes
import os
import signal
import sys
import time
from pathlib import Path

from stance_sweep.extend import BLOCKS, ENCODERS, Encoder, TermBlock

DIRECTORY = Path(os.environ["FAULT_DIRECTORY"])


def wait_for_gate():
    """Count this start, then block until the `gate` file allows that many starts."""
    with (DIRECTORY / "starts").open("a") as starts:
        starts.write("x")
        starts.flush()
        start_count = starts.tell()
    while start_count > int((DIRECTORY / "gate").read_text()):
        (DIRECTORY / f"blocked-{os.getpid()}").touch()
        time.sleep(0.05)


def kill_process():
    os.kill(os.getpid(), signal.SIGKILL)


def kill_process_once():
    if not (DIRECTORY / "died").exists():
        (DIRECTORY / "died").touch()
        kill_process()


def hang_with_gil():
    (DIRECTORY / f"blocked-{os.getpid()}").touch()
    ctypes.PyDLL(None).sleep(600)  # with the GIL held


def raise_error():
    raise FileNotFoundError("no such\0lexicon")


def exit_process():
    sys.exit(3)


def make_faulty_encoder(fault):
    def build_encoder(size, max_tokens):
        fault()
        return ENCODERS["cnn2d"].build(size, max_tokens)

    return Encoder(build_encoder, 1)


FAULTS = {
    "gated": wait_for_gate,
    "dies": kill_process,
    "dies_once": kill_process_once,
    "hangs": hang_with_gil,
    "raises": raise_error,
    "exits": exit_process,
}
for name, fault in FAULTS.items():
    ENCODERS[name] = make_faulty_encoder(fault)
ENCODERS["gated_too"] = ENCODERS["gated"]
BLOCKS["broken"] = TermBlock(lambda posts: raise_error())
