"""What a study records about its inputs and its last run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from stance_sweep.core.classes import Classes
from stance_sweep.core.metrics import Metric

AUTO_SPACE_NAME = "extended-auto"
# `auto` searched these up to format 2, so its stored studies have them. The first two encode how a
# corpus was collected, and a saved model cannot hold the third.
INPUTS_EXCLUDED_FROM_AUTO = ("post_date", "post_count", "neighbour_labels")


@dataclass(frozen=True)
class StudyRecord:
    """The inputs with which a study was created.

    `id` survives a rename. `group_type` is what the folds keep together. `space` has every
    hyperparameter's distribution, and `varying` names those with more than one value. `plugins`
    and `data_digests` hold hashes, and `revisions` the commits of models on the hub. `stop_words`
    are stored because the built-in lists change between releases. `extended_after` has, for each
    extension of the space, the number of trials sampled before it. `split_warning` is set while the
    folds do not suit the current data. `plugin_inputs` has the description and references of each
    input that a plugin declares, so that reports run no plugin code.
    """

    id: str
    data_title: str
    data_summary: str
    data_digests: dict[str, str]
    stop_words: list[str] | None
    segment: bool
    classes: list[str]
    metric_name: str
    group_type: str | None
    validation_row_count: int
    space_name: str
    space: dict[str, Any]
    named_configs: dict[str, dict[str, Any]]
    varying: list[str]
    embeddings: dict[str, dict[str, Any]]
    plugins: dict[str, str]
    revisions: dict[str, str]
    seed: int
    sampler: str
    versions: dict[str, str]
    extended_after: list[int] = field(default_factory=list)
    split_warning: str | None = None
    plugin_inputs: dict[str, dict[str, Any]] = field(default_factory=dict)

    @property
    def metric(self) -> Metric:
        return Metric(self.metric_name, Classes(tuple(self.classes)))

    @property
    def is_auto(self) -> bool:
        return self.space_name.startswith(AUTO_SPACE_NAME)

    @property
    def grouping_suffix(self) -> str:
        """The end of a phrase such as "cross-validated by author", or an empty string."""
        return f" by {self.group_type}" if self.group_type else ""

    @property
    def split_description(self) -> str:
        """How the validation rows were chosen, as in "split by author"."""
        if self.space["split"] == "dev":
            return "the dev file"
        if self.space["split"] == "tweet":
            return "split by post"
        return f"split{self.grouping_suffix}" if self.group_type else "held out"

    def get_declaration_tables(self) -> dict[str, Any]:
        """Return the plugins and embeddings in the form of a space file."""
        embeddings = {
            name: {key: value for key, value in table.items() if key != "digest"}
            for name, table in self.embeddings.items()
        }
        tables = {"plugins": list(self.plugins), "embeddings": embeddings}
        return {name: table for name, table in tables.items() if table}

    def to_dict(self) -> dict[str, Any]:
        stored = {
            "id": self.id,
            "data_title": self.data_title,
            "data_summary": self.data_summary,
            "data_digests": self.data_digests,
            "stop_words": self.stop_words,
            "segment": self.segment,
            "classes": self.classes,
            "metric_name": self.metric_name,
            "unit": self.group_type,
            "validation_rows": self.validation_row_count,
            "space_name": self.space_name,
            "space": self.space,
            "systems": self.named_configs,
            "varying": self.varying,
            "embeddings": self.embeddings,
            "plugins": self.plugins,
            "revisions": self.revisions,
            "seed": self.seed,
            "sampler": self.sampler,
            "versions": self.versions,
            "widened_after": self.extended_after,
            "split_warning": self.split_warning,
        }
        return stored | {"plugin_inputs": self.plugin_inputs} if self.plugin_inputs else stored

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> StudyRecord:
        return cls(
            id=stored["id"],
            data_title=stored["data_title"],
            data_summary=stored["data_summary"],
            data_digests=stored["data_digests"],
            stop_words=stored["stop_words"],
            segment=stored["segment"],
            classes=stored["classes"],
            metric_name=stored["metric_name"],
            group_type=stored["unit"],
            validation_row_count=stored["validation_rows"],
            space_name=stored["space_name"],
            space=stored["space"],
            named_configs=stored["systems"],
            varying=stored["varying"],
            embeddings=stored["embeddings"],
            plugins=stored["plugins"],
            revisions=stored["revisions"],
            seed=stored["seed"],
            sampler=stored["sampler"],
            versions=stored["versions"],
            extended_after=stored.get("widened_after", []),
            split_warning=stored.get("split_warning"),
            plugin_inputs=stored.get("plugin_inputs", {}),
        )


@dataclass(frozen=True)
class RunRecord:
    """`start_time` is a Unix time, `trial_count` the requested total, `workspace` a directory."""

    start_time: float
    trial_count: int
    worker_count: int
    data_path: str | None
    workspace: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return {
            "started": self.start_time,
            "trials": self.trial_count,
            "workers": self.worker_count,
            "data_path": self.data_path,
            "workspace": self.workspace,
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> RunRecord:
        return cls(
            start_time=stored["started"],
            trial_count=stored["trials"],
            worker_count=stored["workers"],
            data_path=stored["data_path"],
            workspace=stored.get("workspace"),
        )


@dataclass(frozen=True)
class Format1Split:
    """What format 1 stored in place of splits. The migration replaces it once it has the data."""

    data_digest: str
    validation_indices: list[int]

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Format1Split:
        return cls(data_digest=stored["digest"], validation_indices=stored["held_rows"])
