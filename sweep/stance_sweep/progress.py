"""Progress reporting for long jobs."""


class Observer:
    """Receives progress. This base class ignores it; the CLI's subclass draws progress bars."""

    def say(self, line: str) -> None:
        """Log one `line` of text."""

    def begin(self, title: str, total: int, done: int = 0) -> None:
        """Start the stage `title`, which has `total` steps, of which `done` are complete."""

    def advance(self, count: int = 1, note: str = "") -> None:
        """Complete `count` steps of the current stage, with `note` as its status text."""


SILENT = Observer()
