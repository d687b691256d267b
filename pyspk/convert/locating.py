"""Finding a published model's files in a folder, beside a weights file, or on the Hugging Face Hub."""

import glob
import logging
import re
from dataclasses import dataclass
from pathlib import Path

from pyspk.convert.toolkit_configs import WeSpeakerConfig, read_config
from pyspk.model.card import CARD_FILE, GRAPH_FILE, MODEL_FILES, TRAINING_FILE, WEIGHTS_FILE
from pyspk.scoring.backend import BACKEND_FILES
from pyspk.util.errors import UserError, first_few
from pyspk.util.files import read_json
from pyspk.util.hub import HUB_PREFIX, download

log = logging.getLogger(__name__)
CONFIG_FILE, HYPERPARAMS_FILE, SPEECHBRAIN_WEIGHTS = "config.yaml", "hyperparams.yaml", "embedding_model.ckpt"
README_FILE, LICENCE_FILE = "README.md", "LICENSE"
SUPPORTED = (
    "pyspk imports embedders in ONNX and, in torch's format, WeSpeaker's ResNets, ECAPA and CAM++, 3D-Speaker's CAM++ "
    "and ECAPA, SpeechBrain's ECAPA and x-vector, and the checkpoints of pytorch_xvectors."
)
_TRANSFORMERS_CONFIG, _PYANNOTE_WEIGHTS, _GRAPHS = "config.json", "pytorch_model.bin", "*.onnx"
_DESCRIPTIONS = (CONFIG_FILE, HYPERPARAMS_FILE, _TRANSFORMERS_CONFIG, README_FILE, LICENCE_FILE)
_PUBLISHED_NAMES = ("avg_model.pt", "avg_model", SPEECHBRAIN_WEIGHTS, "campplus*.pt", "campplus*.bin")
# What a training run leaves: that of pytorch_xvectors, of WeSpeaker, and of 3D-Speaker or SpeechBrain.
_CHECKPOINTS = ("checkpoint_*.tar", "model_[0-9]*.pt", f"CKPT*/{SPEECHBRAIN_WEIGHTS}")
_CHECKPOINT_FOLDERS = ("", "models/", "models/*/", "save/")
_WEIGHTS_SUFFIXES = (".pt", ".pth", ".bin", ".ckpt", ".safetensors")
_LFS_POINTER = b"version https://git-lfs"


@dataclass(frozen=True)
class Fetched:
    """`source` is as the user gave it. On the hub, `snapshot` is the repository's folder, named after its commit."""

    source: str
    path: Path
    snapshot: Path | None = None

    @property
    def revision(self) -> str | None:
        return self.snapshot.name if self.snapshot else None

    @property
    def name(self) -> str:
        """The hub repository's or the folder's name, or the file's without its suffix."""
        if self.path == self.snapshot:
            return self.source.partition("@")[0].rstrip("/").rpartition("/")[2]
        return self.path.resolve().name if self.path.is_dir() else self.path.stem

    @property
    def is_pyspk_model(self) -> bool:
        return (self.path / CARD_FILE).is_file()

    def file(self, name: str) -> Path | None:
        """None if the source is a single local file: a README or licence beside that could be about anything."""
        return path if (path := (self.snapshot or self.path) / name).is_file() else None

    def matching(self, *patterns: str) -> list[Path]:
        found = {path for pattern in patterns for path in self.path.glob(pattern)}
        return sorted(path for path in found if path.is_file() and not path.name.startswith("."))


@dataclass(frozen=True)
class Located:
    fetched: Fetched
    weights: Path

    @property
    def title(self) -> str:
        if self.fetched.path == self.fetched.snapshot:
            return f"{self.fetched.source}/{self.weights.name}"
        return self.fetched.source if self.fetched.snapshot else str(self.weights)

    @property
    def is_graph(self) -> bool:
        return self.weights.suffix.lower() == ".onnx"

    def beside(self, name: str) -> Path | None:
        """A training run keeps its config above its weights, which are in models/, models/CKPT*/ or save/CKPT*/."""
        folder = self.weights.absolute().parent
        while not (folder / name).is_file():
            if not (folder.name in ("models", "save") or folder.name.startswith("CKPT")):
                return None
            folder = folder.parent
        return folder / name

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
    """A repository may hold many large files, so only those are fetched that the first ones show to be the model."""
    address, at, revision = source.partition("@")
    owner, name, file = [*address.removeprefix(HUB_PREFIX).rstrip("/").split("/", 2), "", ""][:3]
    repository = f"{HUB_PREFIX}{owner}/{name}" if file else address
    if file:
        snapshot = download(repository + at + revision, [glob.escape(file), *_DESCRIPTIONS])
        if ".." in Path(file).parts or not (snapshot / file.lstrip("/")).is_file():
            raise UserError(f"{repository} has no file '{file}'.")
        return Fetched(source, snapshot / file.lstrip("/"), snapshot)
    weights = [*_PUBLISHED_NAMES, *_CHECKPOINTS]
    snapshot = download(source, [*weights, *_DESCRIPTIONS, *MODEL_FILES])
    fetched = Fetched(source, snapshot, snapshot)
    config, has_weights = read_config(fetched.file(CONFIG_FILE)), fetched.matching(*weights, CARD_FILE)
    if isinstance(config, WeSpeakerConfig) and (config.unsupported or not has_weights):
        download(f"{repository}@{snapshot.name}", [_GRAPHS])
    elif not (has_weights or fetched.file(_TRANSFORMERS_CONFIG)):
        download(f"{repository}@{snapshot.name}", [_PYANNOTE_WEIGHTS])
    return fetched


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
    """A checkpoint is a numbered file, or lies in a folder that is numbered or dated."""
    numbered = {path: path.parent if path.name == SPEECHBRAIN_WEIGHTS else path for path in checkpoints}
    _only(sorted({entry.parent: path for path, entry in numbered.items()}.values()), fetched)
    latest = max(checkpoints, key=lambda path: [int(digits) for digits in re.findall(r"\d+", numbered[path].name)])
    if len(checkpoints) > 1:
        log.info("Of %d checkpoints, %s is the latest", len(checkpoints), numbered[latest].name)
    return latest


def _weights_in_folder(fetched: Fetched) -> Path:
    files = fetched.matching
    if graphs := files(_GRAPHS) or files(f"models/{_GRAPHS}"):
        config = read_config(fetched.file(CONFIG_FILE))
        if isinstance(config, WeSpeakerConfig) and config.unsupported:
            return _only(graphs, fetched)
    if published := files(*_PUBLISHED_NAMES) or files("models/avg_model.pt"):
        return _only(published, fetched)
    for folder in _CHECKPOINT_FOLDERS:
        if checkpoints := files(*(folder + name for name in _CHECKPOINTS)):
            return _latest_checkpoint(checkpoints, fetched)
    if files("final.raw", "exp/*/final.raw"):
        raise UserError(f"{fetched.source} holds a Kaldi network. Import it with pyspk import-kaldi.")
    if files(TRAINING_FILE, WEIGHTS_FILE, GRAPH_FILE):
        raise UserError(f"{fetched.source} is not a finished pyspk model: it has no {CARD_FILE}.")
    described = read_json(fetched.path / _TRANSFORMERS_CONFIG) if files(_TRANSFORMERS_CONFIG) else None
    if isinstance(described, dict) and isinstance(names := described.get("architectures"), list):
        raise UserError(f"{fetched.source}: {first_few(list(map(str, names)))} is not supported. {SUPPORTED}")
    if others := files(*(f"*{suffix}" for suffix in _WEIGHTS_SUFFIXES)) or graphs:
        return _only(others, fetched)
    hint = f"One file on the hub is written {HUB_PREFIX}OWNER/NAME/FILE. " if fetched.snapshot else ""
    raise UserError(
        f"{fetched.source} has neither pyspk's {CARD_FILE} nor the weights of a known model. {hint}{SUPPORTED}"
    )


def locate(fetched: Fetched) -> Located:
    located = Located(fetched, _weights_in_folder(fetched) if fetched.path.is_dir() else fetched.path)
    with located.weights.open("rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            raise UserError(f"{located.title} is a Git LFS pointer, not the weights. Run git lfs pull in its folder.")
    return located
