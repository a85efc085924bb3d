"""A small clean corpus, and helpers that write and read data files."""

import csv
import io
import json

import pandas as pd

from stance_sweep.data.readers.collection import PostCollection
from stance_sweep.data.readers.labels import build_label_frame
from stance_sweep.data.readers.load import load_label_tables

HEADER = ["tweet_id", "user_id", "text", "label"]
ROWS = [
    ["773441647228609361", "71", "Perché l'Italia, oggi, è così #sardine", "FAVOR"],
    ["773441647228609362", "927346393907192224", 'Ha detto "basta"; poi niente', "AGAINST"],
    ["773441647228609363", "73", "NA", "NONE"],
    ["773441647228609364", "71", "due\nrighe 🐟", "FAVOR"],
    ["773441647228609365", "", '"null" e None', "AGAINST"],
]


def format_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return text.getvalue()


CLEAN_CSV = format_csv([HEADER, *ROWS])


def format_json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def make_frame():
    return pd.DataFrame(ROWS, columns=HEADER)


def write_files(directory, files):
    """Write `files`, a dict of names to text or bytes, and return `directory`."""
    directory.mkdir(exist_ok=True)
    for name, content in files.items():
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return directory


def load_posts(path):
    collection = PostCollection.from_data(path)
    return collection.posts, collection.interactions


def posts_from_frame(frame):
    return PostCollection.from_data(frame).posts


def read_labels(source):
    tables, classes = load_label_tables(source)
    return build_label_frame(tables, classes), classes


def list_edges(interactions, relation):
    edges = interactions.relations[relation]
    nodes = interactions.nodes
    return list(zip(nodes[edges.source], nodes[edges.target], edges.weight.tolist(), strict=True))
