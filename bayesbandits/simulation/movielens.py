"""MovieLens 1M as a structured bandit: the arms are genres, and θ is the type of user."""

import zipfile
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import Any
from urllib.request import urlretrieve

import numpy as np
import pandas as pd
from platformdirs import user_cache_path

from bayesbandits.errors import listing
from bayesbandits.simulation.environment import Environment
from bayesbandits.storage.atomic import replacing

URL = "https://files.grouplens.org/datasets/movielens/ml-1m.zip"
_FEWEST_RATINGS = 250
_AGES = {1: "under 18", 18: "18-24", 25: "25-34", 35: "35-44", 45: "45-49", 50: "50-55", 56: "56+"}
_JOBS = (
    "other, academic, artist, clerical, student, customer service, health care, executive, farmer, "
    "homemaker, school pupil, lawyer, programmer, retired, sales, scientist, self-employed, "
    "engineer, tradesman, unemployed, writer"
)
# Each file's number of fields, and the position and type of those that are used.
_FILES: dict[str, tuple[int, dict[str, tuple[int, type]]]] = {
    "ratings.dat": (4, {"user": (0, int), "movie": (1, int), "rating": (2, int)}),
    "users.dat": (5, {"user": (0, int), "age": (2, int), "job": (3, int)}),
    "movies.dat": (3, {"movie": (0, int), "genres": (2, str)}),
}


@dataclass(frozen=True, repr=False)
class MovieLens:
    """Two halves of each user type's ratings, from `load_movielens`.

    Attributes
    ----------
    training, held_out : pandas.DataFrame
        Columns `type`, `genre` and `rating`.
    means : pandas.DataFrame
        The training half's mean ratings, by type and genre: a model for structured policies.
    """

    training: pd.DataFrame
    held_out: pd.DataFrame
    means: pd.DataFrame

    def __repr__(self) -> str:
        return f"MovieLens with {len(self.means)} user types and {self.means.shape[1]} genres"

    def environment(self, user_type: str) -> Environment:
        """Return an environment that draws one type's held-out ratings.

        Parameters
        ----------
        user_type : str
            One of ``means.index``, such as "18-24 student".
        """
        if user_type not in self.means.index:
            raise ValueError(
                f"unknown type {user_type!r}; the types are {listing(self.means.index)}"
            )
        ratings = self.held_out[self.held_out["type"] == user_type]
        return Environment.from_ratings(ratings, arm="genre", reward="rating")


def load_movielens(source: Any = URL, *, seed: Any = 0, cache: Any = None) -> MovieLens:
    """Read MovieLens 1M (GroupLens; Harper and Konstan, 2015), for training and testing.

    The data are for research and may not be redistributed: see the README that comes with them.
    The ratings are split at random into a training half and a held-out half. Each film gets one of
    its genres at random. A user type is an age band and an occupation. A type is kept only if it
    has 250 ratings in all, and each half has one of them for every genre.

    Parameters
    ----------
    source : str or path, optional
        A folder with GroupLens's three .dat files, their zip, or its URL. The default downloads it.
    seed : int, default 0
        For the genres and the split.
    cache : str or path, optional
        The folder for the download. The default is the user's cache folder.

    Returns
    -------
    MovieLens

    Examples
    --------
    >>> import bayesbandits as bb
    >>> try:
    ...     movielens = bb.load_movielens("downloads/ml-1m")
    ... except ValueError as error:
    ...     print(error)
    'downloads/ml-1m' is neither a folder nor a zip file
    """
    if str(source).startswith(("http://", "https://")):
        source = _download(source, Path(cache or user_cache_path("bayesbandits")))
    ratings, users, movies = (_read(Path(source).expanduser(), name) for name in _FILES)
    rng = np.random.default_rng(seed)
    movies["genre"] = [rng.choice(genres.strip().split("|")).item() for genres in movies["genres"]]
    users["type"] = (
        users["age"].map(_AGES) + " " + users["job"].map(dict(enumerate(_JOBS.split(", "))))
    )
    for key, table, column in (("user", users, "type"), ("movie", movies, "genre")):
        repeated = table[key][table[key].duplicated()]
        if repeated.size:
            raise ValueError(f"{key} {repeated.iloc[0]} is listed twice")
        ratings[column] = ratings[key].map(table.set_index(key)[column])
        unknown = ratings[key][ratings[column].isna()]
        if unknown.size:
            raise ValueError(
                f"ratings.dat has {key} {unknown.iloc[0]}, whose {column} is not known"
            )
    ratings = ratings.sort_values(["user", "movie"]).sample(frac=1, random_state=rng)
    ratings = ratings[["type", "genre", "rating"]].reset_index(drop=True)
    by_type = ratings.groupby("type")
    first = by_type.cumcount() % 2 == 0
    genres = ratings.groupby(["type", first])["genre"].nunique().unstack(fill_value=0).min(axis=1)
    complete = (genres == ratings["genre"].nunique()) & (by_type.size() >= _FEWEST_RATINGS)
    kept = ratings["type"].map(complete)
    if not kept.any():
        raise ValueError("no user type has 250 ratings and every genre in both halves")
    training = ratings[kept & first]
    return MovieLens(
        training, ratings[kept & ~first], training.pivot_table("rating", "type", "genre")
    )


def _download(url: str, cache: Path) -> Path:
    target = cache / "ml-1m.zip"
    if not target.exists():
        cache.mkdir(parents=True, exist_ok=True)
        with replacing(target) as partial:
            try:
                urlretrieve(url, partial)
            except OSError as error:
                raise OSError(f"could not download {url} ({error}). Pass a copy's path.") from error
            if not zipfile.is_zipfile(partial):
                raise ValueError(f"{url} did not give a zip file")
    return target


def _bytes(source: Path, name: str) -> bytes:
    if source.is_dir():
        found = [f for at in ("", "*/") for f in source.glob(at + name, case_sensitive=False)]
        if found:
            return found[0].read_bytes()
    else:
        try:
            with zipfile.ZipFile(source) as archive:
                for member in archive.namelist():
                    if Path(member).name.lower() == name:
                        return archive.read(member)
        except (zipfile.BadZipFile, FileNotFoundError):
            raise ValueError(f"{str(source)!r} is neither a folder nor a zip file") from None
    raise ValueError(f"{str(source)!r} has no {name}")


def _read(source: Path, name: str) -> pd.DataFrame:
    count, fields = _FILES[name]
    # A one-character separator lets pandas use its fast parser.
    text = BytesIO(_bytes(source, name).replace(b"::", b"\x1f"))
    try:
        table = pd.read_csv(
            text,
            sep="\x1f",
            header=None,
            encoding_errors="replace",  # only the titles are not ASCII, and they are not used
            quoting=3,
            dtype=dict(fields.values()),
        )
    except ValueError as error:
        raise ValueError(f"{name} is not in MovieLens 1M's format: {error}") from error
    if table.shape[1] != count or table.isna().any(axis=None):
        raise ValueError(f"each line of {name} must have {count} fields, separated by '::'")
    return pd.DataFrame({column: table[position] for column, (position, _) in fields.items()})
