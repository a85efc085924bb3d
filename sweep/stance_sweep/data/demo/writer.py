"""Write the synthetic corpus to a directory, without overwriting a user's files."""

from pathlib import Path

from stance_sweep.core.errors import UserError
from stance_sweep.core.output_files import get_recorded_kinds, open_atomic_file
from stance_sweep.data.demo.synthetic import generate_tables
from stance_sweep.data.readers.layout import list_data_files
from stance_sweep.data.readers.problems import MANIFEST_NAME

MANIFEST = """\
# Written by `stance-sweep demo`. The words, people and labels are all made up.
synthetic = true
language = "none"
"""


def write_demo(
    directory: Path,
    full_graph: bool = False,
    scale: float = 1.0,
    graph_scale: float = 1.0,
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Write the SardiStance layout to `directory`, with every side file.

    `scale` multiplies tweets and authors. `graph_scale` multiplies nodes and edges: 5,000 and
    30,000, or with `full_graph` the paper's 669,745 and 2,871,791.
    """
    if not (scale > 0 and graph_scale > 0 and seed >= 0):
        raise UserError(
            "scale and graph_scale must be greater than 0, and seed at least 0, got "
            f"{scale}, {graph_scale} and {seed}."
        )
    directory = Path(directory).expanduser()
    try:
        directory.mkdir(parents=True, exist_ok=True)
        if not overwrite:
            _require_no_other_data(directory)
        # The manifest goes first, so that an interrupted run's data is marked as synthetic.
        with open_atomic_file(directory / MANIFEST_NAME, "demo") as file:
            file.write(MANIFEST)
        for name, table in generate_tables(full_graph, scale, graph_scale, seed):
            with open_atomic_file(directory / name, "demo") as file:
                table.to_csv(file, index=False, lineterminator="\n")
    except OSError as error:
        raise UserError(
            f"{directory}: cannot write the demo here ({error.strerror}). Choose another directory."
        ) from None


def _require_no_other_data(directory: Path) -> None:
    for file in [*list_data_files(directory), *directory.glob(MANIFEST_NAME)]:
        if "demo" not in get_recorded_kinds(file):
            raise UserError(
                f"{directory} holds other data ({file.name} is not as the demo writes it). "
                "Choose a new or empty directory, or pass --overwrite."
            )
