"""Components by name. Validation, sampling and cache keys all follow from a registration."""

from stance_sweep.core.errors import make_unknown_name_error


class Registry[T](dict[str, T]):
    """A dictionary that raises UserError for an unknown name. `kind` names the components there.

    Assignment may replace an entry: the plugins in stored studies and models can rely on that.
    """

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind

    def __missing__(self, name: str) -> T:
        raise make_unknown_name_error(self.kind, name, self)

    def copy(self) -> Registry[T]:
        copied: Registry[T] = Registry(self.kind)
        copied.update(self)
        return copied
