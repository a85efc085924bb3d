"""Build gensim for Python versions that it has no wheel for. Delete this once it has them."""

import importlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tarfile
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

from platformdirs import user_cache_path

from stance_sweep.core.errors import UserError
from stance_sweep.progress import Observer

VERSION = "4.4.0"
SOURCE_SHA256 = "a3f5b626da5518e79a479140361c663089fe7998df8ba52d56e1ded71ac5bdf5"
MISSING_GENSIM_MESSAGE = "needs gensim, which is not installed. Run: stance-sweep install-gensim"
_CONDA_ALTERNATIVE = "or take conda-forge's build: conda install -c conda-forge python=3.14 gensim"
_LOG_TAIL_LINES = 15


def is_gensim_installed() -> bool:
    return find_spec("gensim") is not None


def install_gensim(observer: Observer) -> bool:
    """Install gensim into this interpreter's environment. Return False if it already imports."""
    if not _run_python("-c", "import gensim.models").returncode:
        return False
    wheel_directory = (
        user_cache_path("stance-sweep") / f"wheels-{sysconfig.get_config_var('SOABI')}"
    )
    pattern = f"gensim-{VERSION}-*.whl"
    if not any(wheel_directory.glob(pattern)):
        _require_compilers()
        observer.say(f"Building gensim {VERSION} from source, once. This takes a minute or two.")
        _build_wheel(wheel_directory)
    wheel = max(wheel_directory.glob(pattern))
    # The first call replaces a broken install without touching numpy; the second adds dependencies.
    _run_pip("install", "--force-reinstall", "--no-deps", wheel)
    _run_pip("install", wheel)
    importlib.invalidate_caches()
    return True


def patch_source(source_directory: Path) -> None:
    """Delete the C files that an old Cython generated, so that the build generates them again."""
    for cython_file in source_directory.rglob("*.pyx"):
        for suffix in (".c", ".cpp"):
            cython_file.with_suffix(suffix).unlink(missing_ok=True)
    # fastss has no .pyx to generate from, and only the Levenshtein index imports it.
    for name in ("setup.py", "gensim/similarities/__init__.py"):
        path = source_directory / name
        code = re.sub(r".*(fastss|levenshtein).*\n", "", path.read_text(encoding="utf-8"))
        path.write_text(code, encoding="utf-8")


def _require_compilers() -> None:
    for variable, language in (("CC", "C"), ("CXX", "C++")):
        command = os.environ.get(variable) or sysconfig.get_config_var(variable)
        # Windows has no such variable: setuptools locates MSVC itself.
        if command and not shutil.which(compiler := shlex.split(command)[0]):
            raise UserError(
                f"building gensim needs a {language} compiler, and {compiler} was not found. "
                f"Install it (Debian: apt install build-essential), set {variable} to another, "
                f"{_CONDA_ALTERNATIVE}"
            )


def _build_wheel(wheel_directory: Path) -> None:
    wheel_directory.mkdir(parents=True, exist_ok=True)
    # On the cache's file system, so that the finished wheel appears atomically.
    with TemporaryDirectory(dir=wheel_directory) as temporary:
        build_directory = Path(temporary)
        # pip follows the site's mirror, and verifies the hash before it runs any of the source.
        requirements = build_directory / "requirements.txt"
        requirements.write_text(f"gensim=={VERSION} --hash=sha256:{SOURCE_SHA256}\n")
        _run_pip(
            "download", "--no-deps", "--no-binary=gensim", "-r", requirements, "-d", build_directory
        )
        with tarfile.open(build_directory / f"gensim-{VERSION}.tar.gz") as archive:
            archive.extractall(build_directory)
        source_directory = build_directory / f"gensim-{VERSION}"
        patch_source(source_directory)
        _run_pip("wheel", "--no-deps", "--wheel-dir", build_directory, source_directory)
        [wheel] = build_directory.glob("*.whl")
        wheel.move_into(wheel_directory)


def _run_pip(*arguments: str | Path) -> None:
    result = _run_python("-m", "pip", *arguments)
    if result.returncode:
        log_tail = "\n".join(result.stdout.splitlines()[-_LOG_TAIL_LINES:])
        raise UserError(
            f"cannot install gensim: pip {arguments[0]} failed with this output:\n{log_tail}\n"
            f"Correct that and run the command again, {_CONDA_ALTERNATIVE}"
        )


def _run_python(*arguments: str | Path) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [sys.executable, "-P", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
