"""Finding a published model's files in a folder, beside a weights file, or on the Hugging Face Hub."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path

from pyspk.model.card import CARD_FILE, MODEL_FILES
from pyspk.scoring.backend import BACKEND_FILES
from pyspk.util.errors import UserError, first_few
from pyspk.util.files import read_json
from pyspk.util.hub import HUB_PREFIX, download

log = logging.getLogger(__name__)
CONFIG_FILE, HYPERPARAMS_FILE, SPEECHBRAIN_WEIGHTS = "config.yaml", "hyperparams.yaml", "embedding_model.ckpt"
README_FILE, LICENCE_FILE = "README.md", "LICENSE"
SUPPORTED = (
    "pyspk imports WeSpeaker's ResNet34, ECAPA and CAM++, SpeechBrain's ECAPA and x-vector, 3D-Speaker's CAM++, "
    "and the checkpoints of pytorch_xvectors."
)
_TRANSFORMERS_CONFIG = "config.json"
_PUBLISHED_NAMES = ("avg_model.pt", "avg_model", SPEECHBRAIN_WEIGHTS, "campplus*.pt", "campplus*.bin")
_CHECKPOINTS = "checkpoint_*.tar"
_WEIGHTS_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".safetensors")


@dataclass(frozen=True)
class Fetched:
    """`source` is as the user gave it, and `revision` is the hub's commit."""

    source: str
    path: Path
    revision: str | None = None

    @property
    def name(self) -> str:
        """The hub repository's or the folder's name, or the file's without its suffix."""
        if self.revision:
            return self.source.partition("@")[0].rstrip("/").rpartition("/")[2]
        return self.path.resolve().name if self.path.is_dir() else self.path.stem

    @property
    def is_pyspk_model(self) -> bool:
        return self.file(CARD_FILE) is not None

    def file(self, name: str) -> Path | None:
        """None if the source is a single file: a README or licence beside that could be about anything."""
        return path if (path := self.path / name).is_file() else None


@dataclass(frozen=True)
class Located:
    fetched: Fetched
    weights: Path

    @property
    def title(self) -> str:
        return f"{self.fetched.source}/{self.weights.name}" if self.fetched.revision else str(self.weights)

    def beside(self, name: str) -> Path | None:
        """WeSpeaker's training keeps its weights one folder down, in models/."""
        folder = self.weights.absolute().parent
        folders = [folder, folder.parent] if folder.name == "models" and name == CONFIG_FILE else [folder]
        return next((folder / name for folder in folders if (folder / name).is_file()), None)

    @property
    def config(self) -> Path | None:
        return self.beside(CONFIG_FILE)

    @property
    def hyperparams(self) -> Path | None:
        return self.beside(HYPERPARAMS_FILE)

    @property
    def backend_files(self) -> list[Path]:
        """pytorch_xvectors keeps the back end of models/NAME in xvectors/NAME/train."""
        model = self.weights.resolve().parent
        folder = model.parent.parent / "xvectors" / model.name / "train"
        return [folder / name for name in BACKEND_FILES if (folder / name).is_file()]

    def files(self) -> list[Path]:
        """All that an import may read."""
        others = [self.config, self.hyperparams, *map(self.fetched.file, (README_FILE, LICENCE_FILE))]
        return [self.weights, *filter(None, others), *self.backend_files]


def _download(source: str) -> Fetched:
    described_by = (CONFIG_FILE, HYPERPARAMS_FILE, _TRANSFORMERS_CONFIG, README_FILE, LICENCE_FILE)
    folder = download(source, [*_PUBLISHED_NAMES, _CHECKPOINTS, *described_by, *MODEL_FILES])
    return Fetched(source, folder, revision=folder.name)


def fetch(source: str) -> Fetched:
    if source.startswith(HUB_PREFIX):
        return _download(source)
    path = Path(source).expanduser()
    if not source or not path.exists():
        hint = f" A model on the hub is written {HUB_PREFIX}OWNER/NAME." if "/" in source.strip("/.") else ""
        raise UserError(f"there is no file or folder '{source}'.{hint}")
    return Fetched(source, path)


def _only(files: list[Path], fetched: Fetched) -> Path:
    if len(files) > 1:
        names = first_few([str(path.relative_to(fetched.path)) for path in files])
        raise UserError(f"{fetched.source} holds several models ({names}). Give the path of one of those files.")
    return files[0]


def _latest_checkpoint(checkpoints: list[Path], fetched: Fetched) -> Path:
    _only(sorted({path.parent: path for path in checkpoints}.values()), fetched)
    latest = max(checkpoints, key=lambda path: [int(digits) for digits in re.findall(r"\d+", path.name)])
    if len(checkpoints) > 1:
        log.info("Of %d checkpoints, %s is the latest", len(checkpoints), latest.name)
    return latest


def _weights_in_folder(fetched: Fetched) -> Path:
    folder = fetched.path

    def files(*patterns: str) -> list[Path]:
        found = {path for pattern in patterns for path in folder.glob(pattern)}
        return sorted(path for path in found if path.is_file() and not path.name.startswith("."))

    if published := files(*_PUBLISHED_NAMES) or files("models/avg_model.pt"):
        return _only(published, fetched)
    if checkpoints := files(_CHECKPOINTS) or files(f"models/*/{_CHECKPOINTS}"):
        return _latest_checkpoint(checkpoints, fetched)
    if files("final.raw", "exp/*/final.raw"):
        raise UserError(f"{fetched.source} holds a Kaldi network. Import it with pyspk import-kaldi.")
    if files("training.json", "weights.safetensors"):
        raise UserError(f"{fetched.source} is not a finished pyspk model: it has no {CARD_FILE}.")
    described = read_json(folder / _TRANSFORMERS_CONFIG) if files(_TRANSFORMERS_CONFIG) else None
    if isinstance(described, dict) and isinstance(names := described.get("architectures"), list):
        raise UserError(f"{fetched.source}: {first_few(list(map(str, names)))} is not supported. {SUPPORTED}")
    if others := files(*(f"*{suffix}" for suffix in _WEIGHTS_SUFFIXES)):
        return _only(others, fetched)
    raise UserError(f"{fetched.source} has neither pyspk's {CARD_FILE} nor the weights of a known model. {SUPPORTED}")


def locate(fetched: Fetched) -> Located:
    return Located(fetched, _weights_in_folder(fetched) if fetched.path.is_dir() else fetched.path)
