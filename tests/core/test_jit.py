import subprocess
import sys

import pytest

KERNEL = """
from stance_sweep.core.jit import njit
from sample_package.callee import Pair, scale

@njit(cache=True)
def compute(pair):
    return scale(pair[0])
"""
CALLEE = """
from collections import namedtuple
from stance_sweep.core.jit import njit
from sample_package import constants

FACTOR = constants.FACTOR
Pair = {0} = namedtuple("{0}", "left right")

@njit(cache=True)
def scale(value):
    return FACTOR * value
"""
SCRIPT = """
import sys
sys.path.insert(0, ".")
from sample_package.caller import Pair, compute
print(compute(Pair(3, 4)), len(compute.stats.cache_hits))
"""


@pytest.mark.slow
def test_njit_cache_is_invalidated_only_by_imported_modules(tmp_path):
    (tmp_path / "sample_package").mkdir()

    def run_kernel(**sources):
        """Write the modules, and return the kernel's result and its number of cache hits."""
        for name, source in sources.items():
            (tmp_path / "sample_package" / f"{name}.py").write_text(source)
        command = [sys.executable, "-B", "-c", SCRIPT]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    sources = {"caller": KERNEL, "callee": CALLEE.format("Old"), "constants": "FACTOR = 2"}
    assert run_kernel(**sources) == ["6", "0"]
    assert run_kernel(unrelated="FACTOR = 7") == ["6", "1"]
    assert run_kernel(constants="FACTOR = 5") == ["15", "0"]
    assert run_kernel(callee=CALLEE.format("Renamed")) == ["15", "0"]
