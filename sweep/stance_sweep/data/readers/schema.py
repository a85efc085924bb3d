"""Recognised file, column and label names, and the schema of each kind of table.

Lists of keywords and column names are space-separated strings.
"""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from stance_sweep.core.classes import STANCE_SPELLINGS
from stance_sweep.data.readers.limits import MAX_EDGES, MAX_POSTS

EXTENSIONS = (".csv", ".tsv", ".txt", ".jsonl", ".xlsx", ".parquet")
SPLIT_NAMES = ("train", "dev", "test")

# If a file name has the keywords of several roles, it gets the first role whose columns it has.
FILE_KEYWORDS = {
    "friend": "friend friends friendship friendships follow follows",
    "retweet": "retweet retweets",
    "quote": "quote quotes",
    "reply": "reply replies",
    "train": "train training trainset traindata trainingset trainingdata",
    "dev": "dev devset devdata development val valid validation",
    "gold": "gold testgold",
    "test": "test testing testset testdata",
    "tweets": "tweet tweets",
    "users": "user users authors",
}
# These are ambiguous: such a file gets a role only if it has its columns and no other file has it.
FALLBACK_EXTENSIONS = (".json", ".ndjson", ".edgelist", ".edges")
FALLBACK_FILE_KEYWORDS = {
    "friend": "follower followers following followings",
    "tweets": "hydrated",
}
IGNORED_FILE_KEYWORDS = (
    "readme license licence prediction predictions pred preds submission submissions"
)
TEXT_FILE_KEYWORDS = "text texts bodies"
LABEL_FILE_KEYWORDS = "label labels"
UNLABELLED_FILE_KEYWORDS = "blind unlabeled unlabelled"

# Null markers of common exporters. They do not apply to texts or labels.
MISSING_VALUES = (
    "",
    "nan",
    "NaN",
    "NaT",
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "<NA>",
    "None",
    "null",
    "NULL",
    "-",
    "\\N",
)

# The column names of each role, in order of preference.
COLUMN_NAMES = {
    "id": "tweet_id id_str status_id post_id id_tweet id",
    "text": "text tweet tweets tweet_text full_text content body",
    "label": "label stance labels stance_label class gold gold_label prediction predicted",
    "author": "user_id_str user_id author_id id_user user author",
    "group": "thread_id conversation_id conversation_id_str submission_id link_id discussion_id "
    "debate_id root_id",
    "target": "target topic",
    "created_at": "created_at tweet_created_at timestamp datetime date",
    "retweet_count": "retweet_count retweets public_metrics.retweet_count",
    "bio_emoji": "emoji emojis emoji_in_bio bio_emoji",
    "split": "split set subset partition data_split",
    "edge_source": "source src from source_id node_1 from_node_id",
    "edge_target": "target dst to destination target_id node_2 to_node_id",
    "edge_weight": "weight weights count",
}
# Used only if a table has none of the role's COLUMN_NAMES.
FALLBACK_COLUMN_NAMES = {
    "author": "screen_name username",
    "group": "conv_id dialogue_id dialog_id root_tweet_id root_post_id thread_ts thread_url "
    "group group_id thread",
}
# Roles whose column name may end in a number, as in `Stance 1`.
NUMBERED_ROLES = ("label", "target")

# A comma before three digits may separate thousands, so it is not read as a decimal mark.
_NUMBER = re.compile(r"[-+\u2212]?\d+(?:\.\d*|,\d\d?)?(?:e[-+]?0*\d\d?)?")


@dataclass(frozen=True)
class TableSchema:
    """The column roles that one kind of table must and may have."""

    required: tuple[str, ...]
    optional: tuple[str, ...] = ()
    max_rows: int = MAX_POSTS
    # The column orders to try if the file has no header.
    headerless_orders: tuple[tuple[str, ...], ...] = ()

    @property
    def roles(self) -> tuple[str, ...]:
        return self.required + self.optional


_METADATA_ROLES = ("id", "author", "group", "target", "created_at", "retweet_count", "bio_emoji")
_EDGE_ROLES = ("edge_source", "edge_target")

LABELLED_POSTS = TableSchema(("text", "label"), _METADATA_ROLES)
TRAINING_POSTS = TableSchema(("text", "label"), (*_METADATA_ROLES, "split"))
POSTS = TableSchema(("text",), (*_METADATA_ROLES, "label"))
LABELS_ONLY = TableSchema(("label",), ("id",), headerless_orders=(("id", "label"), ("label",)))
TWEETS = TableSchema(("id",), ("author", "group", "created_at", "retweet_count"), MAX_EDGES)
USERS = TableSchema(("author",), ("bio_emoji",), MAX_EDGES)
EDGES = TableSchema(
    _EDGE_ROLES, ("edge_weight",), MAX_EDGES, (_EDGE_ROLES, (*_EDGE_ROLES, "edge_weight"))
)

SCHEMAS_BY_FILE_ROLE = dict.fromkeys(FILE_KEYWORDS, EDGES) | {
    "train": TRAINING_POSTS,
    "dev": LABELLED_POSTS,
    "gold": LABELS_ONLY,
    "test": POSTS,
    "tweets": TWEETS,
    "users": USERS,
}


def has_keyword(name: str, keywords: str) -> bool:
    """Return whether one of `keywords` is a word of `name`, such as `es_trainData2.csv`."""
    split_camel_case = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    words = re.findall(r"[^\W\d_]+", f"{split_camel_case} {name}".lower())
    return not set(keywords.split()).isdisjoint(words)


def normalize_name(name: str) -> str:
    """Remove case, spaces and punctuation from `name`, so that `Tweet ID` equals `tweet_id`."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", name).casefold())


def remove_case_and_spaces(label: str) -> str:
    return "".join(unicodedata.normalize("NFKC", label).casefold().split())


def normalize_label(label: str) -> str:
    """Return the comparison key of `label`. Numbers compare by value: 1, +1, 1.0 and 10E-01."""
    label = remove_case_and_spaces(label)
    if not _NUMBER.fullmatch(label):
        return label
    number = label.replace("\u2212", "-").replace(",", ".").removeprefix("+")
    if "e" in number:  # only then, since the leading zeros of a code such as 01 are significant
        number = format(Decimal(number), "f")
    if "." in number:
        number = number.rstrip("0").removesuffix(".")
    return "0" if number == "-0" else number


def find_stance(label: str) -> str | None:
    """Return the stance that `label` is a known spelling of, or None."""
    word = normalize_name(label)
    return next((name for name, words in STANCE_SPELLINGS.items() if word in words.split()), None)


def find_class(label: str, class_names: Sequence[str]) -> str | None:
    """Return the item of `class_names` that matches `label` or its stance, or None."""
    if label in class_names:  # a stored model may have both "1" and "1.0"
        return label
    names_by_key = {normalize_label(name): name for name in class_names}
    return names_by_key.get(normalize_label(label)) or names_by_key.get(
        normalize_label(find_stance(label) or "")
    )
