"""The stance-sweep command. Each command imports what it needs, so that --help stays fast."""

import _thread
import atexit
import gc
import signal
import sys
import threading
from collections.abc import Callable
from typing import Annotated, Any, override

import typer
from typer.core import TyperGroup

from stance_sweep.cli import data, models, posts, results, scoring, sweeps
from stance_sweep.cli.options import expand_option_groups
from stance_sweep.core.errors import TrialsFailingError, UserError
from stance_sweep.core.formatting import escape_text

COMMANDS_BY_SECTION: dict[str, dict[str, Callable[..., None]]] = {
    "Getting started": {
        "auto": sweeps.run_auto,
        "demo": data.write_demo_corpus,
        "check": data.check_dataset,
    },
    "Hyperparameter search": {
        "run": sweeps.run_sweep,
        "confirm": sweeps.select_model,
        "paper": sweeps.run_paper_tables,
    },
    "Study results": {
        "studies": results.list_studies,
        "status": results.show_status,
        "top": results.list_top_trials,
        "effects": results.show_main_effects,
        "export": results.export_configs,
        "report": results.write_report,
        "methods": results.show_methods,
        "dashboard": results.serve_dashboard,
    },
    "Final models": {
        "fit": models.fit_model,
        "predict": models.predict_labels,
        "shares": models.estimate_prevalence,
    },
    "Evaluation": {
        "score": scoring.score_predictions,
        "compare": scoring.compare_studies,
        "predictions": scoring.write_out_of_fold_predictions,
        "baseline": scoring.write_baseline_predictions,
    },
    "Data analysis": {
        "mistakes": posts.list_label_errors,
        "markers": posts.list_discriminative_terms,
        "label-next": posts.list_uncertain_posts,
    },
    "Utilities": {
        "embed": data.embed_graph,
        "cache": data.manage_cache,
        "install-gensim": data.install_gensim,
    },
}


class _SectionedGroup(TyperGroup):
    """Lists commands by section. Typer's Rich panels do that too, but slow down --help."""

    @override
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        name_width = max(map(len, self.commands))
        for section, names in COMMANDS_BY_SECTION.items():
            rows = [(name.ljust(name_width), self.commands[name].help) for name in names]
            with formatter.section(section):
                formatter.write_dl(rows)


app = typer.Typer(
    cls=_SectionedGroup,
    help="Sweep stance-detection models over text and social-graph features.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for commands in COMMANDS_BY_SECTION.values():
    for command_name, function in commands.items():
        app.command(command_name)(expand_option_groups(function))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"stance-sweep {version('stance-sweep')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def _reraise_lost_interrupt(unraisable: Any) -> None:
    """Repeat a KeyboardInterrupt that Python discarded because it was raised in a finalizer."""
    if unraisable.exc_type is KeyboardInterrupt:
        threading.Timer(0.05, _thread.interrupt_main).start()
    else:
        sys.__unraisablehook__(unraisable)


def _collect_garbage_once() -> None:
    """Close any database, then skip the collections at shutdown, which take about a second."""
    gc.collect()
    if "triton" not in sys.modules:  # its bindings would print every frozen object as a leak
        gc.freeze()


def run_command_line(arguments: list[str] | None = None) -> None:
    """Run `arguments`, or `sys.argv`, and exit: 2 for a UserError, 1 for a failed run or I/O."""
    try:
        app(arguments)
    except (UserError, OSError, TrialsFailingError) as error:
        print(f"Error: {escape_text(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, UserError) else 1)


def main() -> None:
    """Configure this process, and run the command line."""
    # At the default threshold, garbage collection takes a fifth of a short command.
    gc.set_threshold(100_000)
    atexit.register(_collect_garbage_once)
    sys.unraisablehook = _reraise_lost_interrupt
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.default_int_handler)
    run_command_line()
