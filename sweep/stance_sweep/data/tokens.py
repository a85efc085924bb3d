"""Tokenize text, raw or cleaned."""

import re
import unicodedata
from functools import cache

CLEAN_LENGTHS = range(2, 50)

# These only choose how an emoji is drawn, and keyboards disagree on whether to send them.
VARIATION_SELECTORS = re.compile("[\ufe00-\ufe0f]")

# The scripts that put no spaces between words: Chinese, Japanese and Thai.
_HAN_AND_KANA = (
    "\u3005-\u3007\u3041-\u3096\u309d-\u309f\u30a1-\u30fa\u30fc-\u30ff\u3400-\u4dbf\u4e00-\u9fff"
    "\uf900-\ufaff\uff66-\uff9f\U00020000-\U000323af"
)
UNSPACED_CHARACTERS = f"{_HAN_AND_KANA}\u0e01-\u0e3a\u0e40-\u0e4e"
# A character, or a Thai consonant with the vowels and tone marks around it.
_GRAPHEME = re.compile(
    f"[{_HAN_AND_KANA}]|[\u0e40-\u0e44]?[\u0e01-\u0e2e][\u0e30-\u0e3a\u0e45\u0e47-\u0e4e]*"
)
_WORD_END = re.compile(f"[{UNSPACED_CHARACTERS}] ")
# A text with a space after every few characters is already segmented into words.
_MAX_CHARACTERS_PER_WORD = 3
_MIN_SEGMENTED_WORDS = 2


def tokenize_text(
    text: str, clean: bool, stop_words: frozenset[str], segment: bool = True
) -> list[str]:
    """Return the tokens of `text`, which may be none.

    Raw tokens keep case, hashtags, mentions, punctuation and emoji. `clean` follows the SardiStance
    organisers: lower-case runs of 2 to 49 letters or digits, without `stop_words`. With `segment`,
    unspaced Chinese, Japanese and Thai are split into characters, which `clean` keeps.
    """
    raw_pattern, clean_pattern = _compile_token_patterns()
    text = VARIATION_SELECTORS.sub("", text.lower() if clean else text)
    text = text.replace("\u2019", "'")  # the apostrophe, as phones type it
    text = unicodedata.normalize("NFC", text)
    if segment and not text.isascii():
        text = _segment_characters(text)
    if not clean:
        return raw_pattern.findall(text)
    return [
        word
        for word in clean_pattern.findall(text)
        if (len(word) in CLEAN_LENGTHS or (segment and _GRAPHEME.fullmatch(word)))
        and word not in stop_words
    ]


def _segment_characters(text: str) -> str:
    spaced, character_count = _GRAPHEME.subn(r" \g<0> ", text)
    word_count = len(_WORD_END.findall(text)) if character_count else 0
    has_short_words = character_count <= _MAX_CHARACTERS_PER_WORD * (word_count + 1)
    return text if word_count >= _MIN_SEGMENTED_WORDS and has_short_words else spaced


@cache
def _compile_token_patterns() -> tuple[re.Pattern[str], re.Pattern[str]]:
    # `\w` excludes combining marks, and so would split Hindi, Thai or pointed Arabic words.
    characters = map(chr, range(0x10000))
    marks = "".join(char for char in characters if unicodedata.category(char)[0] == "M")
    return (
        re.compile(rf"[#@]?\w[\w{marks}]*|[^\w\s][{marks}]*"),
        re.compile(rf"[^\W_]+(?:[{marks}]+[^\W_]*)*"),
    )
