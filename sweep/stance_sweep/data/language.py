"""Stop words for the declared or the detected language."""

from collections import Counter
from functools import cache

import pandas as pd
import stopwordsiso

from stance_sweep.core.errors import UserError
from stance_sweep.data.tokens import tokenize_text

NO_LANGUAGE = "none"
SAMPLE_SIZE = 3000

# The full lists contain words that carry stance, such as "against" and "governo". Their short
# words are mostly articles, pronouns and prepositions.
MAX_STOP_WORD_LENGTH = 4

# A language matches if enough of its stop words occur, and they cover enough of the tokens. The
# limits are low enough for Basque, which has suffixes where other languages have short words.
MIN_COVERAGE = 0.08
MIN_DISTINCT_WORDS = 5


def parse_language_code(language: str) -> str:
    """Return the ISO 639-1 code of `language`, or "none". A region, as in `it-IT`, is ignored."""
    code = language.lower().replace("_", "-").split("-")[0]
    if code != NO_LANGUAGE and not stopwordsiso.has_lang(code):
        raise UserError(
            f'no stop words for language {language!r}. Write "{NO_LANGUAGE}" or a two-letter code: '
            f"{', '.join(sorted(stopwordsiso.langs()))}."
        )
    return code


def detect_language(texts: pd.Series) -> str | None:
    """Return the language whose stop words cover the most tokens in `texts`, or None."""
    # Sorting first makes the sample independent of the order of the rows.
    sample = texts.sort_values().iloc[:: 1 + len(texts) // SAMPLE_SIZE]
    # Do not segment: single characters are too often parts of words to be stop words by default.
    text = " ".join(sample.str.slice(0, 1000))
    token_counts = Counter(tokenize_text(text, True, frozenset(), segment=False))
    best_language = None
    best_count = MIN_COVERAGE * token_counts.total()
    for language in sorted(stopwordsiso.langs()):
        counts = [token_counts[word] for word in get_stop_words(language) if word in token_counts]
        if len(counts) >= MIN_DISTINCT_WORDS and sum(counts) > best_count:
            best_language = language
            best_count = sum(counts)
    return best_language


@cache
def get_stop_words(language: str | None) -> frozenset[str]:
    words = stopwordsiso.stopwords(language) if language else set()
    return frozenset(word for word in words if len(word) <= MAX_STOP_WORD_LENGTH)
