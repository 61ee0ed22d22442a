"""Where and how an experiment is journalled."""

import os
from dataclasses import KW_ONLY, dataclass, field

from bayesbandits.errors import require_flag


@dataclass(frozen=True)
class Journal:
    """Settings for a bandit's `journal`, where a bare URL or path is not enough.

    Parameters
    ----------
    url : str or path
        A SQLAlchemy URL for SQLite or PostgreSQL, or the path of a SQLite file. Percent-encode a
        password that holds `@`, `%` or `&`. The URL may be that of PgBouncer, in transaction mode.
    name : str, default "default"
        The name of the experiment, as one database can hold several.
    fsync : bool, default True
        Wait for the disk at each write. Without that, a killed process still loses nothing, but a
        power cut may lose the last writes.
    refit : bool, default False
        If the journal has another model, replace it as `Bandit.set_model` does. Arms that were
        added later are kept, if the new model declares the same arms as the old one. The journal's
        `Expiry` or `Delay` is also replaced by the bandit's.

    Examples
    --------
    >>> import tempfile
    >>> import bayesbandits as bb
    >>> with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
    ...     journal = bb.Journal(f"{folder}/experiments.db", name="ads")
    ...     one, another = (bb.Bandit(bb.bernoulli_model(2), journal=journal) for _ in range(2))
    ...     another.update(one.select().id, 1)
    ...     one.history()["status"].tolist()
    ['observed']
    """

    url: str | os.PathLike[str] = field(repr=False)  # it may hold a password
    _: KW_ONLY
    name: str = "default"
    fsync: bool = True
    refit: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.url, str | os.PathLike) or not os.fspath(self.url):
            given = "empty text" if self.url == "" else type(self.url).__name__  # no password
            raise ValueError(f"journal must be a URL, a path or a Journal, not {given}")
        if not isinstance(self.name, str) or not self.name.isprintable():
            raise ValueError(f"a journal's name must be printable text, not {self.name!r}")
        for name in "fsync", "refit":
            require_flag(name, getattr(self, name))
