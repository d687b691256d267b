"""Downloading and unpacking corpus archives."""

import hashlib
import http.client
import shutil
import tarfile
import urllib.error
import urllib.request
from pathlib import Path

from tqdm import tqdm

from pyspk.util.errors import UserError
from pyspk.util.files import remove

_TIMEOUT_SECONDS = 60


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def _continue_download(url: str, partial: Path) -> None:
    have = partial.stat().st_size if partial.exists() else 0
    request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
    try:
        with urllib.request.urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            have = have if response.status == 206 else 0  # Not every server can resume.
            total = have + response.length if response.length is not None else None
            progress = tqdm(desc=partial.stem, total=total, initial=have, unit="B", unit_scale=True, disable=None)
            with progress, partial.open("ab" if have else "wb") as file:
                while block := response.read(1 << 16):
                    progress.update(file.write(block))
            if response.length:
                raise ConnectionError("the connection closed early")
    except urllib.error.HTTPError as error:
        if error.code != 416:  # 416 means that the file is already complete.
            raise UserError(f"cannot download {url}: {error}.") from None
    except (urllib.error.URLError, ConnectionError, TimeoutError, http.client.HTTPException) as error:
        raise UserError(f"cannot download {url}: {error}. Run the same command again to resume.") from None


def download(url: str, target: Path, md5: str) -> None:
    """An interrupted download resumes. `target` appears only with the right checksum."""
    if target.is_file():
        if _md5(target) != md5:
            raise UserError(f"{target} does not have the MD5 sum {md5}. Remove it to download it again.")
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    _continue_download(url, partial := target.with_name(target.name + ".part"))
    if _md5(partial) != md5:
        partial.unlink()
        raise UserError(f"{url} does not have the MD5 sum {md5}, so it was discarded. Try again, or another mirror.")
    partial.replace(target)


def _extract(tar: tarfile.TarFile, entry: tarfile.TarInfo, folder: Path) -> None:
    """tarfile's own filter for this is missing from Debian 12's Python."""
    name = Path(entry.name)
    if name.is_absolute() or ".." in name.parts or not (entry.isfile() or entry.isdir()):
        raise tarfile.TarError(f"{entry.name!r} is a link or a device, or would lie outside the archive's folder")
    (folder / (name if entry.isdir() else name.parent)).mkdir(parents=True, exist_ok=True)
    if content := tar.extractfile(entry):
        with (folder / name).open("wb") as file:
            shutil.copyfileobj(content, file)


def unpack(archive: Path, member: str, target: Path) -> None:
    """Unpack the archive's folder `member` as `target`, which appears only once it is complete."""
    scratch = archive.with_name(f".{archive.name}.unpacking")
    remove(scratch)
    try:
        with tarfile.open(archive) as tar:
            for entry in tar:
                _extract(tar, entry, scratch)
        if not (scratch / member).is_dir():
            raise UserError(f"{archive} has no folder {member}.")
        target.parent.mkdir(parents=True, exist_ok=True)
        (scratch / member).rename(target)
    except (tarfile.TarError, EOFError) as error:
        raise UserError(f"cannot unpack {archive}: {error}.") from None
    finally:
        remove(scratch)
