"""Reading a search space from a preset, a TOML file or a dict."""

import tomllib
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from stance_sweep.core.errors import UserError, make_unknown_name_error
from stance_sweep.core.format_versions import CONFIG_FORMAT, require_supported_format
from stance_sweep.core.records import Params
from stance_sweep.data.readers.files import read_text
from stance_sweep.search.distributions import Distribution, Range, parse_distribution
from stance_sweep.search.space import SearchSpace
from stance_sweep.training.declarations import Declarations

_TOP_LEVEL_KEYS = (
    "space",
    "systems",
    "starts",
    "embeddings",
    "plugins",
    "format",
    "trial",
    "metric",
)
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# A clone keeps the presets at its top level; a wheel carries them inside the package.
_PRESET_DIRECTORIES = (
    _PACKAGE_DIRECTORY / "search_spaces",
    _PACKAGE_DIRECTORY.parents[1] / "search_spaces",
)
# An error message about a key names it within this many words.
_MAX_SEARCHED_WORDS = 6


def find_presets() -> dict[str, Path]:
    """Return the path of each preset, by name."""
    directory = next(filter(Path.is_dir, _PRESET_DIRECTORIES))
    return {path.stem: path for path in sorted(directory.glob("*.toml"))}


def load_space(source: str | Path | Mapping[str, Any]) -> SearchSpace:
    """Load `source`: a preset's name, a TOML file, or the contents of a [space] table."""
    if isinstance(source, Mapping):
        return _parse_space("custom", {"space": dict(source)}, Path())
    is_preset = isinstance(source, str) and source in find_presets()
    path = find_presets()[str(source)] if is_preset else Path(source)
    if not path.is_file():
        if path.suffix or len(path.parts) > 1:
            raise UserError(f"{path} is not a file. Give a TOML file or a preset's name.")
        raise make_unknown_name_error("preset", str(source), find_presets())
    document = read_toml(path)
    try:
        return _parse_space(path.stem, document, path.parent, is_preset)
    except UserError as error:
        raise UserError(f"{path}{_describe_error_line(str(error), path)}: {error}") from None


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise UserError(
            f"{path} is not valid TOML: {error}. Text goes in straight quotes, decimals take a "
            "point, true and false are in lower case, and spaces must be plain ones."
        ) from None


def _describe_error_line(message: str, path: Path) -> str:
    """Return ", line N" for the first key that `message` names. tomllib keeps no line numbers."""
    keys = [line.partition("=")[0].strip() for line in read_text(path).split("\n")]
    for word in message.replace("'", " ").split()[:_MAX_SEARCHED_WORDS]:
        if keys.count(word) == 1:
            return f", line {keys.index(word) + 1}"
    return ""


def _parse_space(
    name: str, document: dict, directory: Path, is_preset: bool = False
) -> SearchSpace:
    require_supported_format("this file", document.get("format", 1), CONFIG_FORMAT)
    if "members" in document:
        raise UserError(
            "this is a selected ensemble, which only fit takes. Give a space or a ranked config."
        )
    if not isinstance(document.get("space"), dict):
        raise UserError("the hyperparameters must follow a line that reads [space].")
    for key in document.keys() - set(_TOP_LEVEL_KEYS):
        raise make_unknown_name_error("table", key, _TOP_LEVEL_KEYS)
    declarations = Declarations.from_document(document, directory)
    space = SearchSpace(
        name,
        parse_distributions(document["space"], declarations),
        declarations=declarations,
        is_preset=is_preset,
        metric=str(document["metric"]) if "metric" in document else None,
    )
    return replace(
        space,
        named_configs=_parse_named_configs(document.get("systems", {}), space),
        initial_trials=_parse_initial_trials(document.get("starts", []), space),
    )


def parse_distributions(
    table: Mapping[str, Any], declarations: Declarations
) -> dict[str, Distribution]:
    """Parse each entry of `table` as the distribution of a hyperparameter of `declarations`."""
    hyperparameters = declarations.hyperparameters
    for name in table:
        if name not in hyperparameters:
            raise make_unknown_name_error("hyperparameter", name, hyperparameters)
    return {name: parse_distribution(name, hyperparameters[name], table[name]) for name in table}


def _parse_named_configs(tables: Any, space: SearchSpace) -> dict[str, Params]:
    if not isinstance(tables, dict) or not all(isinstance(t, dict) for t in tables.values()):
        raise UserError("give each named configuration a table of its own: [systems.NAME]")
    named_configs: dict[str, Params] = {}
    for config_name, table in tables.items():
        distributions = parse_distributions(table, space.declarations)
        for name, distribution in distributions.items():
            if distribution.varies or space.get_distribution(name).varies:
                raise UserError(
                    f"{name} is set by [systems.{config_name}], so it takes single values."
                )
        named_configs[config_name] = {
            name: distribution.extremes[0] for name, distribution in distributions.items()
        }
    return named_configs


def _parse_initial_trials(tables: Any, space: SearchSpace) -> list[Params]:
    """Return one trial for each combination of the values that a [[starts]] table lists."""
    if not isinstance(tables, list) or not all(isinstance(table, dict) for table in tables):
        raise UserError(
            "give each initial trial a table of its own, under a line that reads [[starts]]."
        )
    initial_trials: list[Params] = []
    for table in tables:
        distributions = parse_distributions(table, space.declarations)
        for name, distribution in distributions.items():
            allows_value = space.get_distribution(name).allows_value
            if isinstance(distribution, Range) or not all(map(allows_value, distribution.values)):
                raise UserError(
                    f"{name} in [[starts]] must be a value that [space] allows, or a list of them."
                )
        for values in product(*(distribution.values for distribution in distributions.values())):
            initial_trials.append(dict(zip(distributions, values, strict=True)))
    return initial_trials
