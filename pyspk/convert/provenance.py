"""Where an imported model came from, as its source.json records it."""

import dataclasses
import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from pyspk.convert.locating import README_FILE, Located
from pyspk.util.errors import UserError
from pyspk.util.files import check_format_version, read_json, write_json

FORMAT_VERSION = 1
SOURCE_FILE = "source.json"


def _licence_on_card(readme: Path) -> str | None:
    """A model card begins with a block of metadata, between lines of dashes."""
    before, _, rest = readme.read_text("utf-8-sig", errors="replace").partition("---")
    metadata = "" if before.strip() else rest.partition("\n---")[0]
    stated = re.search(r"^license:[ \t]*(\S.*)", metadata, re.MULTILINE)
    return stated[1].strip("\"' \t") if stated else None


@dataclass(frozen=True)
class Provenance:
    """`licence` is the model card's, or else `publisher_licence`: that of the weights that this publisher releases."""

    source: str
    revision: str | None
    family: str
    weights_file: str
    sha256: str
    licence: str | None
    publisher_licence: str | None

    @classmethod
    def of(cls, located: Located, family: str, publisher_licence: str | None) -> Self:
        with located.weights.open("rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        readme = located.fetched.file(README_FILE)
        licence = (_licence_on_card(readme) if readme else None) or publisher_licence
        source, revision = located.fetched.source, located.fetched.revision
        return cls(source, revision, family, located.weights.name, sha256, licence, publisher_licence)

    @classmethod
    def read(cls, directory: Path) -> Self:
        stored = read_json(path := directory / SOURCE_FILE)
        try:
            check_format_version(path, stored.get("format_version"), FORMAT_VERSION)
            return cls(**{field.name: stored[field.name] for field in dataclasses.fields(cls)})
        except (KeyError, AttributeError) as error:
            raise UserError(f"{path} is damaged ({error!r}). Restore it from a copy.") from None

    def write(self, directory: Path) -> None:
        write_json(directory / SOURCE_FILE, {"format_version": FORMAT_VERSION} | dataclasses.asdict(self))
