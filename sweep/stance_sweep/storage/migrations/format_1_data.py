"""Format 1 to 2: the digests and folds, which need the data. `format_1` migrates the tables."""

from dataclasses import replace

import numpy as np

from stance_sweep.core.arrays import compute_digest
from stance_sweep.data.corpus import Corpus
from stance_sweep.data.deduplication import compute_text_ids
from stance_sweep.data.splits import Splitter
from stance_sweep.storage.study import StudyStore

_DIGEST_COLUMNS = [
    *("author", "bio_emoji", "created_at", "dev", "id"),
    *("label", "retweet_count", "target", "text"),
]


def migrate_format_1_splits(store: StudyStore, corpus: Corpus) -> None:
    """Store a format 1 study's digests and original folds, if `corpus` is its data."""
    old_split = store.get_format_1_split()
    if old_split is None or _compute_format_1_digest(corpus) != old_split.data_digest:
        return
    record = store.record
    splitter = Splitter(record.space["split"], record.space["split_seed"], infer_target_folds=False)
    ungrouped = replace(corpus, train=corpus.train.assign(group=""))  # format 1 read no groups
    splits = splitter.create_splits(ungrouped, duplicate_ids=compute_text_ids(corpus.train["text"]))
    is_validation = np.isin(np.arange(len(corpus.train)), old_split.validation_indices)
    record = replace(
        record,
        data_digests=corpus.digests,
        stop_words=sorted(corpus.stop_words),
        group_type=splits.group_type,
    )
    store.replace_format_1_split(record, replace(splits, is_validation=is_validation))


def _compute_format_1_digest(corpus: Corpus) -> str:
    rows = corpus.train[_DIGEST_COLUMNS].to_json(orient="values", date_format="iso")
    return compute_digest(rows, corpus.interactions.digest, sorted(corpus.stop_words))
