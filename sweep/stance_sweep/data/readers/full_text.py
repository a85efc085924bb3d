"""Replace truncated tweets and retweets with the full text from elsewhere in the export."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from stance_sweep.data.readers.raw_table import RawTable, to_strings
from stance_sweep.data.readers.schema import MISSING_VALUES

# In each list, the last column that has a value is used.
_FULL_TEXT_COLUMNS = ("extended_tweet.full_text", "note_tweet.text")
_RETWEET_OBJECT_COLUMNS = ("retweeted_status", "referenced_tweets", "reblog")
_RETWEET_TEXT_COLUMNS = (
    "retweet_text",
    "reblog.content",
    "retweeted_status.text",
    "retweeted_status.full_text",
    "retweeted_status.extended_tweet.full_text",
)


def restore_full_texts(
    texts: pd.Series, raw: RawTable, expand_retweets: bool
) -> tuple[pd.Series, dict[str, str]]:
    """Return `texts` completed from `raw`, and the header of the column used for each purpose."""
    headers = {}
    for name in _FULL_TEXT_COLUMNS:
        if (index := raw.find_index(name)) is not None:
            full_texts = raw.get_column(index)[texts.index]
            texts = full_texts.where(full_texts.ne(""), texts)
            headers["whole text"] = raw.header[index]
    if not expand_retweets:
        return texts, headers
    # Weibo also has `retweeted_status`, but there the text is the user's comment, which must stay.
    is_retweet = texts.str.startswith("RT @") | texts.eq("")
    for header, column in _find_retweet_columns(raw) if is_retweet.any() else ():
        originals = column[texts.index]
        if (is_replaced := is_retweet & ~originals.isin(MISSING_VALUES)).any():
            texts = texts.mask(is_replaced, originals)
            headers["retweeted text"] = header
    return texts, headers


def add_retweeted_texts(
    records: list[dict[str, Any]], page: dict[str, Any]
) -> Iterator[dict[str, Any]]:
    """Yield JSON `records`, adding a column to each retweet, from itself or `page["includes"]`."""
    included_tweets = {}
    match page:
        case {"includes": {"tweets": list(tweets)}}:
            included_tweets = {
                str(tweet.get("id")): tweet for tweet in tweets if isinstance(tweet, dict)
            }
    for record in records:
        text = _get_retweeted_text(record, included_tweets)
        yield record | {"retweeted_status.full_text": text} if text else record


def _find_retweet_columns(raw: RawTable) -> Iterator[tuple[str, pd.Series]]:
    """Yield the header and values of each column that has the texts of retweeted posts."""
    for name in (*_RETWEET_OBJECT_COLUMNS, *_RETWEET_TEXT_COLUMNS):
        if (index := raw.find_index(name)) is None:
            continue
        column = raw.cells.iloc[:, index]
        if name in _RETWEET_OBJECT_COLUMNS:  # in a DataFrame or a Parquet file
            texts = [_get_retweeted_text({name: value}, {}) for value in column]
            column = pd.Series(texts, column.index, dtype=object)
        yield raw.header[index], to_strings(column)


def _get_retweeted_text(tweet: Mapping[str, Any], included_tweets: Mapping[str, Any]) -> str:
    """Return the full text of the post that `tweet` retweets, or ""."""
    original = tweet.get("retweeted_status", tweet.get("reblog"))
    references = tweet.get("referenced_tweets")
    for reference in references if isinstance(references, list | np.ndarray) else ():
        if isinstance(reference, dict) and reference.get("type") == "retweeted":
            original = included_tweets.get(str(reference.get("id")), reference)
    if not isinstance(original, dict):
        return ""
    sources = (original.get("note_tweet"), original.get("extended_tweet"), original)
    texts = (
        source.get(key)
        for source in sources
        if isinstance(source, dict)
        for key in ("full_text", "text", "content")
    )
    return next((text for text in texts if isinstance(text, str) and text), "")
