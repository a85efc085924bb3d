import unicodedata

import pandas as pd
import pytest

from stance_sweep.data.language import detect_language, get_stop_words
from stance_sweep.data.tokens import tokenize_text

NO_STOP_WORDS = frozenset()
TWEET = "@Ana l'Italia è COSÌ, #no_vax 2020! 🐟"


def test_tokenize_text_raw_keeps_case_and_punctuation():
    expected = ["@Ana", "l", "'", "Italia", "è", "COSÌ", ",", "#no_vax", "2020", "!", "🐟"]
    assert tokenize_text(TWEET, False, frozenset({"è"})) == expected


def test_tokenize_text_clean_filters_words():
    assert tokenize_text(TWEET, True, frozenset({"no"})) == ["ana", "italia", "così", "vax", "2020"]
    assert tokenize_text(f"{'a' * 49} {'b' * 50} c !", True, NO_STOP_WORDS) == ["a" * 49]
    assert tokenize_text("!?", True, NO_STOP_WORDS) == []


@pytest.mark.parametrize("clean", [False, True])
def test_tokenize_text_keeps_combining_marks(clean):
    assert tokenize_text("हिन्दी भाषा", clean, NO_STOP_WORDS) == ["हिन्दी", "भाषा"]
    typed = unicodedata.normalize("NFD", TWEET).replace("'", "\u2019") + "\ufe0f"
    assert tokenize_text(typed, clean, NO_STOP_WORDS) == tokenize_text(TWEET, clean, NO_STOP_WORDS)


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("Non è che la piazza sia piena di gente per caso, e gli altri lo sanno", "it"),
        ("Hay que ver lo que pasa con las vacunas en el mundo, pero yo no sé muy bien", "es"),
        ("This is what they said about the vote, and we are not with them", "en"),
        ("zorblat quindle fraxomy plinthor", None),
        ("", None),
    ],
)
def test_detect_language_by_stop_words(text, language):
    assert detect_language(pd.Series([text])) == language


def test_get_stop_words_excludes_stance_words():
    assert "the" in get_stop_words("en")
    assert "against" not in get_stop_words("en")
    assert get_stop_words(None) == NO_STOP_WORDS


@pytest.mark.parametrize("clean", [False, True])
@pytest.mark.parametrize(
    ("text", "tokens"),
    [
        ("我反对tram计划", "我 反 对 tram 计 划"),
        ("電車がすき", "電 車 が す き"),
        ("ไม่เอารถราง", "ไม่ เอา ร ถ รา ง"),
        ("我 反对 修建 电车", "我 反对 修建 电车"),
    ],
)
def test_tokenize_text_segments_scripts_without_spaces(text, tokens, clean):
    assert tokenize_text(text, clean, NO_STOP_WORDS) == tokens.split()


def test_tokenize_text_without_segmentation():
    assert tokenize_text("我反对 电", False, NO_STOP_WORDS, segment=False) == ["我反对", "电"]
    assert tokenize_text("我反对 电", True, NO_STOP_WORDS, segment=False) == ["我反对"]
