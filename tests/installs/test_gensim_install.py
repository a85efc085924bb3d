import pytest

from stance_sweep import UserError, fit, sweep
from stance_sweep.features import gensim_install
from stance_sweep.progress import SILENT


@pytest.fixture
def python_calls(monkeypatch, tmp_path):
    """Record the subprocesses of an interpreter in which gensim does not import."""
    calls = []

    def run_python(*arguments):
        calls.append(" ".join(map(str, arguments)))
        return gensim_install.subprocess.CompletedProcess(arguments, int(arguments[0] == "-c"), "")

    monkeypatch.setattr(gensim_install, "_run_python", run_python)
    monkeypatch.setattr(gensim_install, "user_cache_path", lambda name: tmp_path)
    return calls


def test_install_gensim_does_nothing_when_it_imports():
    assert not gensim_install.install_gensim(SILENT)


def test_install_gensim_names_missing_compiler(python_calls, monkeypatch):
    monkeypatch.setenv("CC", "sh")
    monkeypatch.setenv("CXX", "absent-compiler -pthread")
    with pytest.raises(UserError, match=r"C\+\+ compiler, and absent-compiler .*conda-forge"):
        gensim_install.install_gensim(SILENT)
    assert not any("pip" in call for call in python_calls)


def test_install_gensim_reuses_cached_wheel(python_calls, monkeypatch):
    builds = []

    def build_wheel(directory):
        builds.append(directory)
        directory.mkdir()
        (directory / "gensim-4.4.0-any.whl").touch()

    monkeypatch.setattr(gensim_install, "_build_wheel", build_wheel)
    monkeypatch.setattr(gensim_install, "_require_compilers", lambda: None)
    assert gensim_install.install_gensim(SILENT) and gensim_install.install_gensim(SILENT)
    assert len(builds) == 1 and python_calls[-1].endswith("gensim-4.4.0-any.whl")


def test_only_spaces_with_trained_vectors_require_gensim(small_corpus, workspace, monkeypatch):
    monkeypatch.setattr(gensim_install, "find_spec", lambda name: None)
    for space in ("paper", {"similarity": "pca"}):
        with pytest.raises(UserError, match=r"stance-sweep install-gensim$"):
            sweep(small_corpus, space, workspace=workspace)
    with pytest.raises(UserError, match=r"stance-sweep install-gensim$"):
        fit(small_corpus, {"embedding": "word2vec100"}, workspace)
    assert workspace.cache.get_usage() == (0, 0)
    space = {"head": "linear", "use_unigram": True}
    assert sweep(small_corpus, space, 1, workspace=workspace, confirm=False).top()
