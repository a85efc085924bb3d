"""Detect the values that platforms substitute for a deleted or hidden author or text."""

import pandas as pd

_REMOVED = "deleted|removed|unavailable|not available|redacted|withheld|hidden|suspended"
_ANONYMOUS = (
    "unknown|anonymous|anon|guest|anonym|anonyme|an[oó]nim[oa]|an[oô]nimo|аноним|匿名|匿名用户"
)
_ACCOUNT = "user|account|member|author|participant|coward"
_AUTHOR = "|".join(
    [
        rf"(?:/?u/)?[\[<(]?(?:(?:{_ACCOUNT})[ _-]?)?(?:{_REMOVED}|{_ANONYMOUS})"
        rf"(?:[ _-]?(?:{_ACCOUNT}))?[\]>)]?(?:#0+)?",
        r"(?:an? )?(?:facebook|instagram|linkedin|google|youtube|amazon|kindle|tiktok) "
        r"(?:user|member|customer)",
        "ghost",  # GitHub
        "456226577798135808",  # Discord's id for every deleted account
        "-1|undefined|none|null|nan|n/a",
        "(?:用户|账号)?已注销(?:用户)?|名無しさん",
    ]
)
_POST = "tweet|post|comment|message|content|status|text|media"
_TEXT = "|".join(
    [
        rf"[\[<(] ?(?:(?:{_POST}) )?(?:{_REMOVED}|omitted|dead|flagged)"
        rf"(?: (?:{_POST})| by [\w ]{{1,40}})? ?[\]>)]",
        rf"(?:🚫 ?)?(?:this (?:{_POST}) (?:is|was|has been)|{_POST}) "
        rf"(?:{_REMOVED}|no longer available|not found|from a suspended account)"
        r"(?: by (?:the |an? )?(?:\w+ )?(?:user|author|moderator|admin|administrator|reddit))?"
        r"\.?(?: learn more\.?)?",
        "this content isn['\u2019]t available(?: right now)?[.]?",
        r"you deleted this message\.?",
        "not available",  # SemEval's download script
        r"\S+ account (?:is temporarily unavailable because|has been withheld in) .*learn more\.?",
        "(?:抱歉[,\uff0c])?[此该]微博已被(?:作者|发布者)?删除.*",
    ]
)


def is_placeholder_author(authors: pd.Series) -> pd.Series:
    """Mark names such as `[deleted]`, which many different people share."""
    return authors.str.fullmatch(f"(?:{_AUTHOR})", case=False)


def is_placeholder_text(texts: pd.Series) -> pd.Series:
    """Mark texts such as `[removed]`. Only a whole text matches."""
    return texts.str.fullmatch(f"(?:{_TEXT})", case=False)
