import gzip
import pickle
import struct
from pathlib import Path

import numpy as np
import pytest
from gensim.models import FastText, KeyedVectors, Word2Vec
from gensim.models.fasttext import load_facebook_vectors
from gensim.test.utils import common_texts, datapath

from stance_sweep.core.errors import UserError
from stance_sweep.features.vector_files import binary as binary_formats
from stance_sweep.features.vector_files.reader import read_vectors

ALL_WORDS = 10**6
ROWS = "il 0.5 -1 2e-1\nperché 1 2 3\n2020 4.0 5.0 6.0\n"
UNSEEN = ["governmentally", "příšerně"]


def write_file(directory, content, name="vectors.txt"):
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def get_gensim_sample(name, directory, compressed=False):
    path = Path(datapath(name))
    return (
        write_file(directory, gzip.compress(path.read_bytes(), 1), f"{name}.gz")
        if compressed
        else path
    )


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("lee_fasttext.vec", {}),
        ("test_glove.txt", {"no_header": True}),
        ("euclidean_vectors.bin", {"binary": True}),
        ("high_precision.kv.bin", {"binary": True}),
    ],
)
def test_read_vectors_matches_gensim_on_word2vec_and_glove(name, options, compressed, tmp_path):
    expected = KeyedVectors.load_word2vec_format(datapath(name), **options)
    vectors = read_vectors(get_gensim_sample(name, tmp_path, compressed), [], ALL_WORDS)
    assert vectors.words == expected.index_to_key
    np.testing.assert_array_equal(vectors.vectors, expected.vectors)


@pytest.mark.parametrize("compressed", [False, True])
@pytest.mark.parametrize(
    "name", ["lee_fasttext.bin", "lee_fasttext_new.bin", "non_ascii_fasttext.bin"]
)
def test_read_vectors_matches_gensim_on_fasttext_models(name, compressed, tmp_path, monkeypatch):
    monkeypatch.setattr(binary_formats, "BLOCK_BYTES", 1000)
    expected = load_facebook_vectors(datapath(name))
    tokens = expected.index_to_key[::40] + UNSEEN
    vectors = read_vectors(get_gensim_sample(name, tmp_path, compressed), tokens)
    np.testing.assert_allclose(vectors.look_up_tokens(tokens), expected[tokens], atol=1e-6)
    expected_buckets = {
        bucket for word in UNSEEN for bucket in vectors.subwords.hasher.hash_word(word)
    }
    assert vectors.subwords.buckets.tolist() == sorted(expected_buckets)


def test_read_vectors_with_extra_words_keeps_all_subwords():
    path = datapath("lee_fasttext_new.bin")
    actual = read_vectors(Path(path), [], extra_word_count=5).look_up_tokens(UNSEEN)
    np.testing.assert_allclose(actual, load_facebook_vectors(path)[UNSEEN], atol=1e-6)


def test_read_vectors_accepts_a_fasttext_classifier_without_subwords():
    path = datapath("pang_lee_polarity_fasttext.bin")
    actual = read_vectors(Path(path), ["the", *UNSEEN]).look_up_tokens(["the", *UNSEEN])
    exported = datapath("pang_lee_polarity_fasttext.vec")
    expected = KeyedVectors.load_word2vec_format(exported, limit=20)["the"]
    np.testing.assert_allclose(actual[0], expected, rtol=1e-4)
    assert not actual[1:].any()


@pytest.mark.parametrize("name", ["saved.model", "saved.kv.gz"])
@pytest.mark.parametrize("saves_full_model", [False, True])
@pytest.mark.parametrize(("model_class", "options"), [(Word2Vec, {}), (FastText, {"bucket": 50})])
def test_read_vectors_accepts_gensim_4_saves(
    model_class, options, saves_full_model, name, tmp_path
):
    model = model_class(common_texts, vector_size=6, min_count=1, workers=1, **options)
    (model if saves_full_model else model.wv).save(str(tmp_path / name), sep_limit=0)
    tokens = ["graph", "human"] + (UNSEEN if model_class is FastText else [])
    vectors = read_vectors(tmp_path / name, tokens)
    assert sorted(vectors.words) == ["graph", "human"]
    np.testing.assert_allclose(vectors.look_up_tokens(tokens), model.wv[tokens], atol=1e-6)


@pytest.mark.parametrize("name", ["model-from-gensim-3.8.0.w2v", "compatible-hash-true.model"])
def test_read_vectors_accepts_gensim_3_saves(name):
    expected = Word2Vec.load(datapath(name)).wv
    vectors = read_vectors(Path(datapath(name)), UNSEEN, ALL_WORDS)
    np.testing.assert_array_equal(vectors.look_up_tokens(expected.index_to_key), expected.vectors)


@pytest.mark.parametrize("name", ["vectors.txt", "vectors.bin", "vectors.w2v"])
@pytest.mark.parametrize("header", ["", "3 3\n"])
@pytest.mark.parametrize(
    "reformat",
    [
        lambda text: text,
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", " \n\n"),
        lambda text: text.replace(" ", "\t"),
        lambda text: text.replace(" ", "  ").rstrip(),
    ],
)
def test_read_vectors_accepts_whitespace_and_bom_variants(reformat, header, name, tmp_path):
    vectors = read_vectors(write_file(tmp_path, reformat(header + ROWS), name), [], ALL_WORDS)
    assert vectors.words == ["il", "perché", "2020"]
    np.testing.assert_allclose(vectors.vectors, [[0.5, -1, 0.2], [1, 2, 3], [4, 5, 6]])


@pytest.mark.parametrize("word", [". . .", "route 66", "a\u00a0b", "\u0085", "\u2028", "", " "])
def test_read_vectors_accepts_words_containing_whitespace(word, tmp_path):
    vectors = read_vectors(write_file(tmp_path, f"a 1 2\n{word} 3 4\nb 5 6\n"), [], ALL_WORDS)
    assert vectors.words == ["a", word.strip(" "), "b"]
    assert vectors.vectors.tolist() == [[1, 2], [3, 4], [5, 6]]


def test_read_vectors_accepts_truncated_utf8_in_binary_without_suffix(tmp_path):
    content = b"2 2\nperch\xc3 " + struct.pack("<2f", 1, 2) + b"\nil " + struct.pack("<2f", 3, 4)
    vectors = read_vectors(write_file(tmp_path, content, "vectors"), ["il"])
    assert (vectors.words, vectors.vectors.tolist()) == (["il"], [[3, 4]])


def test_read_vectors_accepts_truncated_utf8_in_text(tmp_path):
    vectors = read_vectors(write_file(tmp_path, b"2 2\nperch\xc3 1 2\nil 3 4\n"), ["il", "perch"])
    assert (vectors.words, vectors.vectors.tolist()) == (["il"], [[3, 4]])


def test_read_vectors_keeps_only_required_and_extra_words(tmp_path):
    words = ["il", "di", "Roma", "mare", "ROMA", "sardine", "voto"]
    path = write_file(tmp_path, "".join(f"{word} {row}.5 1\n" for row, word in enumerate(words)))
    required_tokens = ["roma", "#Sardine", "assente"]
    vectors = read_vectors(path, required_tokens, extra_word_count=1)
    assert vectors.words == ["il", "Roma", "ROMA", "sardine"]
    assert vectors.look_up_tokens(required_tokens)[:, 0].tolist() == [2.5, 5.5, 0]
    assert read_vectors(path, ["assente"]).look_up_tokens(["assente"]).tolist() == [[0, 0]]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("v.txt", "", "holds no vectors"),
        ("v.txt", "id,text\n1,ciao\n", "line 1: expected a word and then numbers"),
        ("v.txt", "a 0.1 0.2\nz 0.3\n", "line 2: expected 2 numbers after the word, found 1"),
        ("v.txt", "1 2\nz 0.1 0.2 0.3\n", "line 2: expected 2 numbers after the word, found 3"),
        ("v.txt", "1 2\na 0,1 0,2\n", "line 2: .*'0,1'"),
        ("v.txt", "3 2\na 0.1 0.2\n", "declares 3 words but the file ends after 1"),
        ("v.txt", "a 0.1 nan\n", "'a' holds NaN"),
        ("v.txt", ROWS.replace("perché", "mañana").encode("latin-1"), "line 2: not UTF-8"),
        ("v.txt", ROWS.encode("utf-16"), "neither UTF-8 text nor"),
        ("v.txt.gz", ROWS, "Not a gzipped file"),
        ("v.txt.gz", gzip.compress(ROWS.encode(), mtime=0)[:-12], "truncated"),
        ("v.bin", b"2 2\na " + bytes(8) + b"b " + bytes(3), "truncated"),
        ("v.bin", b"1 2\na " + bytes(16), "more than the 1 x 2 floats"),
        ("v.bin", bytes(200), "not a complete fastText model"),
        ("v.bin", pickle.dumps({}), "looks like a pickle"),
        ("v.model", pickle.dumps({}), "gensim found no word vectors"),
    ],
)
def test_read_vectors_error_names_the_file_and_the_cause(name, content, message, tmp_path):
    with pytest.raises(UserError, match=f"{name}: .*{message}"):
        read_vectors(write_file(tmp_path, content, name), ["a"])


def test_read_vectors_rejects_a_truncated_fasttext_model(tmp_path):
    content = Path(datapath("lee_fasttext_new.bin")).read_bytes()[:100_000]
    with pytest.raises(UserError, match="truncated"):
        read_vectors(write_file(tmp_path, content, "v.bin"), ["the"])


def test_read_vectors_rejects_a_missing_file(tmp_path):
    with pytest.raises(UserError, match=r"absent\.vec: cannot read word vectors"):
        read_vectors(tmp_path / "absent.vec", [])
