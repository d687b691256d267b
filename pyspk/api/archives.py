"""Kaldi's archives of vectors and matrices."""

from collections.abc import Iterable, Iterator, Mapping

from numpy.typing import ArrayLike

from pyspk.api.checks import PathLike, kaldi_name, numbers
from pyspk.kaldi.specifiers import is_wspecifier
from pyspk.kaldi.tables import read_arrays, write_arrays
from pyspk.util.arrays import Array
from pyspk.util.errors import UserError


def iter_archive(source: PathLike) -> Iterator[tuple[str, Array]]:
    """Read a table one record at a time, so that it need not fit in memory.

    Args:
        source: An `.ark` or `.scp` file, or an rspecifier such as `"ark:gunzip -c feats.ark.gz |"`.

    Yields:
        Each key with its vector (dim,) or matrix (frames, dim), in the table's order.

    Example:
        >>> pyspk.write_archive("feats.ark", {"a": np.zeros((100, 30))})
        >>> [(key, matrix.shape) for key, matrix in pyspk.iter_archive("feats.ark")]
        [('a', (100, 30))]
    """
    for key, array in read_arrays(kaldi_name(source)):
        yield key, array if array.flags.writeable else array.copy()


def read_archive(source: PathLike) -> dict[str, Array]:
    """Read a whole table.

    Args:
        source: As for `iter_archive`.

    Returns:
        The vector (dim,) or matrix (frames, dim) of each key, in the table's order.

    Example:
        >>> pyspk.write_archive("xvector.ark", {"a": [1.0, 2.0]})
        >>> pyspk.read_archive("xvector.ark")["a"].tolist()
        [1.0, 2.0]
    """
    table = {}
    for key, array in iter_archive(source):
        if key in table:
            raise UserError(f"{source}: duplicate key '{key}'. iter_archive gives every record.")
        table[key] = array
    return table


def write_archive(
    target: PathLike, arrays: Mapping[str, ArrayLike] | Iterable[tuple[str, ArrayLike]], *, compress: bool = False
) -> None:
    """Write a table of float32 records that Kaldi reads. An earlier file stays until the new one is complete.

    Args:
        target: A path for a binary archive, or a wspecifier such as `"ark,t:x.txt"` or `"ark,scp:x.ark,x.scp"`.
        arrays: A mapping, or (key, array) pairs. Each array is (dim,) or (frames, dim).
        compress: Store matrices with a byte a value, as Kaldi does for features.

    Example:
        >>> pyspk.write_archive("ark,scp:x.ark,x.scp", {"a": np.ones(3), "b": np.zeros(3)})
        >>> list(pyspk.read_archive("x.scp"))
        ['a', 'b']
    """
    name = kaldi_name(target)
    if str(name).endswith(".scp") and not (isinstance(name, str) and is_wspecifier(name)):
        raise UserError(f"{name} would only point into an archive. Name both files: 'ark,scp:FILE.ark,FILE.scp'.")
    write_arrays(name, _checked_records(arrays.items() if isinstance(arrays, Mapping) else arrays), compress)


def _checked_records(records: Iterable[tuple[str, ArrayLike]]) -> Iterator[tuple[str, Array]]:
    seen = set()
    for record in records:
        if not isinstance(record, tuple | list) or len(record) != 2 or not isinstance(record[0], str):
            raise UserError("an archive is written from a dict of arrays or from (key, array) pairs, with string keys.")
        key, values = record
        if key in seen:
            raise UserError(f"duplicate key '{key}'.")
        seen.add(key)
        yield key, numbers(values, f"'{key}'", {1: "(dim,)", 2: "(frames, dim)"}).astype("float32", copy=False)
