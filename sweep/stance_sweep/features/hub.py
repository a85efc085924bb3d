"""Downloading, loading and saving Hugging Face encoders, by hub name or directory."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from stance_sweep.core.errors import UserError, describe_missing_extra
from stance_sweep.features.sources import ModelSource
from stance_sweep.progress import Observer

_WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin")
_INDEX_SUFFIX = ".index.json"  # lists the shards of a checkpoint that has several files
_TIMEOUT_SECONDS = 10
_TRANSIENT_STATUS_CODES = (408, 429, 500, 502, 503, 504)
# Even a character-level model has more subword tokens.
_MIN_VOCABULARY_SIZE = 20


def is_transformers_installed() -> bool:
    return find_spec("transformers") is not None


def resolve_revision(name: str) -> str:
    """Return the commit of the cached copy of `name`, or else the hub's latest commit."""
    with translate_load_errors(name):
        from huggingface_hub import hf_hub_download

        if not (config := _find_cached_file(name, "main", "config.json")):
            _fetch_metadata(name, "main", "config.json")
            config = Path(hf_hub_download(name, "config.json"))  # caches the commit of main
        return config.parent.name


def download_encoder(source: ModelSource, observer: Observer) -> None:
    """Download the weights of `source` unless they are cached, and notify `observer` first."""
    if size := _get_download_size(source.model, source.key):
        observer.say(f"Downloading {source.model} from Hugging Face, once: {size / 1e6:,.0f} MB.")
        load_tokenizer(source.model, source.key)
        load_network(source.model, source.key)


def _get_download_size(name_or_path: str, revision: str) -> int:
    """Return the size of the weights, or 0 if they are on this machine or the hub has none."""
    if Path(name_or_path).is_dir():
        return 0
    with translate_load_errors(name_or_path):
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import RemoteEntryNotFoundError

        if any(_has_cached_weights(name_or_path, revision, file) for file in _WEIGHT_FILES):
            return 0
        for file in _WEIGHT_FILES:  # in the order that transformers tries them
            with suppress(RemoteEntryNotFoundError):
                return _fetch_metadata(name_or_path, revision, file).size
            with suppress(RemoteEntryNotFoundError):
                index = hf_hub_download(
                    name_or_path, file + _INDEX_SUFFIX, revision=revision or None
                )
                shards = _list_shards(Path(index))
                return sum(_fetch_metadata(name_or_path, revision, s).size for s in shards)
        return 0


def _has_cached_weights(name: str, revision: str, file: str) -> bool:
    """Return whether the cache has `file`, or its index and every shard."""
    if _find_cached_file(name, revision, file):
        return True
    index = _find_cached_file(name, revision, file + _INDEX_SUFFIX)
    return index is not None and all(
        _find_cached_file(name, revision, s) for s in _list_shards(index)
    )


def _list_shards(index: Path) -> set[str]:
    return set(json.loads(index.read_bytes())["weight_map"].values())


def load_network(name_or_path: str, revision: str) -> Any:
    """Load the frozen model in its stored dtype, so that the weights stay memory-mapped."""
    with translate_load_errors(name_or_path):
        from transformers import AutoModel

        network, loading_info = _load_pretrained_object(
            AutoModel, name_or_path, revision, dtype="auto", output_loading_info=True
        )
        # transformers would initialise missing weights randomly.
        if missing := sorted(name for name in loading_info["missing_keys"] if "pooler" not in name):
            raise ValueError(f"its checkpoint is missing the weight {missing[0]}.")
        if network.config.is_encoder_decoder:
            raise ValueError("it is an encoder-decoder model.")
        return network.eval().requires_grad_(False)


def load_tokenizer(name_or_path: str, revision: str) -> Any:
    def require_vocabulary(tokenizer: Any) -> None:
        # Without tokenizer files, transformers builds a tokenizer of special tokens only.
        if len(tokenizer) - len(tokenizer.all_special_ids) < _MIN_VOCABULARY_SIZE:
            raise OSError("its tokenizer files are missing.")

    with translate_load_errors(name_or_path):
        from transformers import AutoTokenizer

        return _load_pretrained_object(AutoTokenizer, name_or_path, revision, require_vocabulary)


def save_encoder(name_or_path: str, revision: str, directory: Path) -> None:
    """Write the weights, as safetensors, and the tokenizer to `directory`."""
    components = [load(name_or_path, revision) for load in (load_network, load_tokenizer)]
    with _silence_transformers():
        for component in components:
            component.save_pretrained(directory)


@contextmanager
def translate_load_errors(name: str) -> Iterator[None]:
    """Re-raise any error from loading the encoder `name` as a `UserError` with the fix."""
    if not is_transformers_installed():
        raise UserError(f"the encoder {name!r} {describe_missing_extra('transformers')}")
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # the hub, safetensors and tokenizers share no base class
        raise UserError(f"cannot load the encoder {name!r}: {_describe_error(error)}") from error


def _describe_error(error: Exception) -> str:
    """Return the cause of a loading error on the first line, and the fix."""
    cause = str(error).strip().partition("\n")[0]
    # Without these two, transformers parses a SentencePiece model as tiktoken's, and asks for that.
    has_sentencepiece = all(map(_is_installed, ("sentencepiece", "google.protobuf")))
    if not has_sentencepiece and re.search("sentencepiece|tiktoken|protobuf", str(error), re.I):
        return f"its SentencePiece tokenizer {describe_missing_extra('transformers')}"
    if isinstance(error, ImportError):
        return f"{cause}\nInstall that package with pip, in the environment of stance-sweep."
    if _is_transient(error):
        return f"{cause}\nThe hub is busy or unavailable. Run the command again later."
    return (
        f"{cause}\nGive a text encoder's name on huggingface.co (the first use downloads it) or a "
        "directory from save_pretrained."
    )


def _is_installed(module: str) -> bool:
    with suppress(ModuleNotFoundError):  # raised for a missing parent package
        return find_spec(module) is not None
    return False


def _is_transient(error: Exception) -> bool:
    response = getattr(error, "response", None)
    return getattr(response, "status_code", None) in _TRANSIENT_STATUS_CODES


def _fetch_metadata(name: str, revision: str, file: str) -> Any:
    """Retry only if the hub answers: the client's retries would keep an offline machine waiting."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url
    from huggingface_hub.errors import HfHubHTTPError

    url = hf_hub_url(name, file, revision=revision or None)
    try:
        return get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS)
    except HfHubHTTPError as error:
        if not _is_transient(error):
            raise
    return get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS, retry_on_errors=True)


def _load_pretrained_object(
    auto_class: Any, name: str, revision: str, validate: Any = id, **options: Any
) -> Any:
    """Load from the cached snapshot if it is complete: given a name, transformers calls the hub."""
    options |= {"revision": revision or "main", "trust_remote_code": False}
    with _silence_transformers():
        if not Path(name).is_absolute() and (
            config := _find_cached_file(name, revision, "config.json")
        ):
            with suppress(OSError, ValueError):
                validate(loaded := auto_class.from_pretrained(config.parent, **options))
                return loaded
        validate(loaded := auto_class.from_pretrained(name, **options))
        return loaded


def _find_cached_file(name: str, revision: str, file: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    cached_path = try_to_load_from_cache(name, file, revision=revision or None)
    return Path(cached_path) if isinstance(cached_path, str) else None


@contextmanager
def _silence_transformers() -> Iterator[None]:
    """Suppress progress bars and load reports, which would corrupt the sweep's live display."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    shows_progress_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if shows_progress_bars:
            logging.enable_progress_bar()
