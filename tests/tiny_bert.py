"""A tiny random BERT, so that tests of pretrained encoders download nothing."""

import string
from pathlib import Path

_CONFIG_OVERRIDES = {
    "deberta-v2": {
        "relative_attention": True,
        "position_buckets": 16,
        "pos_att_type": ["p2c", "c2p"],
        "share_att_key": True,
        "initializer_range": 0.5,
    },
    "distilbert": {"hidden_dim": 32},
    "modernbert": {"local_attention": 4, "global_attn_every_n_layers": 2}
    | {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "cls", "sep")},
    "albert": {"embedding_size": 8},
    "flaubert": {"pad_index": 0, "pad_token_id": 0, "init_std": 0.3},
    "xlm": {"pad_index": 0, "pad_token_id": 0, "init_std": 0.3},
}


def write_tiny_bert(directory: Path, kind: str = "bert", layers: int = 1, **options) -> Path:
    """Write the same 16-wide encoder every time. Its subword tokens are single characters."""
    import torch
    from transformers import AutoConfig, AutoModel, BertTokenizer

    letters = string.ascii_lowercase + string.digits
    subwords = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.punctuation, *letters]
    subwords += [f"##{letter}" for letter in letters]
    config = AutoConfig.for_model(
        kind,
        vocab_size=len(subwords),
        hidden_size=16,
        num_hidden_layers=layers,
        num_attention_heads=2,
        intermediate_size=32,
        max_position_embeddings=128,
        **_CONFIG_OVERRIDES.get(kind, {}) | options,
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        AutoModel.from_config(config).save_pretrained(directory)
    vocabulary = {subword: index for index, subword in enumerate(subwords)}
    BertTokenizer(vocab=vocabulary, model_max_length=128).save_pretrained(directory)
    return directory
