"""Which files a path, a folder, a glob or a list of them stands for."""

import glob
import itertools
import os
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

#: How Hive, Spark and PyArrow name the folder of rows whose partition value is missing.
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


class Found(NamedTuple):
    path: str
    #: How many of the path's parts the user named. A folder or a glob supplied the rest.
    named: int

    def partitions(self, first: int = 0) -> dict[str, str | None]:
        """The columns that its folders' names hold, as in region=north."""
        pairs = (part.split("=", 1) for part in Path(self.path).parts[first:-1] if "=" in part)
        return {unquote(k): None if v == _NO_VALUE else unquote(v) or None for k, v in pairs if k}


def _is_data(path: Path, named: int, pattern: Path) -> bool:
    """Spark and others leave marks beside their data, such as _SUCCESS and .part-0.crc."""
    marks = (part for part in path.parts[named:] if part[0] in "_." and "=" not in part)
    asked = pattern.name.startswith(("_", ".")) or pattern.suffix[1:].isalnum()
    return path.is_file() and all(asked and part == path.name for part in marks)


def matching_files(pattern: Any) -> list[Found]:
    if isinstance(pattern, list | tuple):
        return [found for each in pattern for found in matching_files(each)]
    whole = Path(os.path.abspath(given := os.path.expanduser(pattern)))
    if whole.is_dir():
        named, matches, whole = len(whole.parts), [whole], Path("*")
    elif whole.exists():
        return [Found(str(whole), len(whole.parts))]
    else:
        magic = itertools.dropwhile(lambda part: glob.escape(part) == part, Path(given).parts)
        named = len(whole.parts) - len(list(magic))
        matches = [Path(os.path.abspath(path)) for path in glob.glob(given, recursive=True)]
    # A glob that matches a folder takes its files only if it is a partition, as folder/* does.
    entered = (own for own in matches if len(own.parts) == named or "=" in own.name)
    paths = sorted({*matches, *(path for folder in entered for path in folder.rglob("*"))})
    if not (found := [Found(str(path), named) for path in paths if _is_data(path, named, whole)]):
        raise FileNotFoundError(f"no file matches {given!r}")
    return found
