"""A corpus's classes. Inside the package, a label is an index into them."""

from dataclasses import dataclass

MIN_CLASSES = 2
MAX_CLASSES = 50

# Each stance's name and its accepted spellings.
STANCE_SPELLINGS = {
    "AGAINST": "against anti con contra contro oppose opposed",
    "FAVOR": "favor favour infavor infavour afavor pro for support favore",
    "NONE": "none neutral neither nostance neutro neutrale",
}
OPPOSED_STANCES = ("AGAINST", "FAVOR")


@dataclass(frozen=True)
class Classes:
    """The class names as the user spells them. No two differ only in case."""

    names: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.names)

    @property
    def stance_indices(self) -> tuple[int, ...]:
        """The indices of OPPOSED_STANCES, or () if either is missing."""
        names = [name.upper() for name in self.names]
        if not set(OPPOSED_STANCES) <= set(names):
            return ()
        return tuple(map(names.index, OPPOSED_STANCES))


STANCES = Classes(tuple(STANCE_SPELLINGS))
