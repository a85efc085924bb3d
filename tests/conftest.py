import gc
import os

import pytest

# Tests run two at a time, so each uses one thread.
for library in ("OMP", "MKL", "OPENBLAS"):
    os.environ.setdefault(f"{library}_NUM_THREADS", "1")
# Dozens of commands are started, and each would compile the whole package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# As in the CLI: the libraries' many objects make each garbage collection slow.
gc.set_threshold(100_000)


@pytest.fixture(scope="session")
def small_data(tmp_path_factory):
    """A tenth-size synthetic corpus directory. Copy it before changing it."""
    from stance_sweep.data.demo.writer import write_demo

    directory = tmp_path_factory.mktemp("data") / "small"
    write_demo(directory, scale=0.1)
    return directory


@pytest.fixture(scope="session")
def small_corpus(small_data):
    from stance_sweep.data.readers.load import load_corpus

    return load_corpus(small_data)


@pytest.fixture(scope="session")
def shared_cache(tmp_path_factory):
    from stance_sweep.features.cache import Cache

    return Cache(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def evaluator(small_corpus, shared_cache):
    from builders import make_context
    from stance_sweep.training.evaluator import Evaluator

    return Evaluator(make_context(small_corpus, shared_cache))


@pytest.fixture
def make_config(small_corpus):
    """Return a function that completes keyword hyperparameters to a TrialConfig."""
    from stance_sweep.search.recipes import read_recipe

    return lambda **params: (
        read_recipe([params], small_corpus).selected_ensemble.ensemble.members[0].config
    )


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """A fresh workspace, whose sweeps run in this process."""
    from in_process import use_in_process_workers
    from stance_sweep import Workspace

    use_in_process_workers(monkeypatch)
    return Workspace(tmp_path / "workspace")
