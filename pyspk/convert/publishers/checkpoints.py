"""Reading a publisher's tensors, and moving every one of them to its place in a pyspk network."""

import argparse
import pickle
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor
from torch.torch_version import TorchVersion

from pyspk.convert.frontend_choice import FoundFrontend
from pyspk.nn.config import NetworkConfig
from pyspk.nn.encoders import MAX_WEIGHTS
from pyspk.nn.network import Network
from pyspk.util.errors import UserError, first_few

BATCH_NORM_EPSILON = 1e-5
# pyannote's checkpoints describe their task in objects of these classes.
_IGNORED_CLASSES = [f"pyannote.audio.core.task.{name}" for name in ("Specifications", "Problem", "Resolution")]


class _Ignored:
    """It is built in place of a class that a checkpoint names, whose own code then never runs."""

    def __init__(self, *arguments: object) -> None:
        pass


def read_checkpoint(path: Path) -> dict[str, Any]:
    """What a torch or safetensors file holds, if that is tensors and plain values."""
    # Training scripts store their arguments and torch's version beside the weights. Those are only values.
    harmless: list[Any] = [argparse.Namespace, TorchVersion, *((_Ignored, name) for name in _IGNORED_CLASSES)]
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        with torch.serialization.safe_globals(harmless), warnings.catch_warnings(action="ignore"):
            content = torch.load(str(path), map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged file can fail in any way.
        code = re.search(r"GLOBAL (\S+)", str(error)) if isinstance(error, pickle.UnpicklingError) else None
        if code:
            raise UserError(f"loading it would run {code[1]}. Save only the state dict, and import that") from None
        raise UserError(
            "this is not a complete file of PyTorch weights. Download it again or, if it is ONNX, name it *.onnx"
        ) from None
    if not isinstance(content, dict):
        raise UserError(f"it holds a {type(content).__name__}, not a state dict")
    return content


class Weights:
    """A publisher's tensors. `take` and `move` use them up, and `network` insists that none is left."""

    def __init__(self, state: object) -> None:
        named = state.items() if isinstance(state, dict) else ()
        self._theirs = {str(name).removeprefix("module."): t for name, t in named if isinstance(t, Tensor)}
        self.ours: dict[str, Tensor] = {}
        if sum(tensor.numel() for tensor in self._theirs.values()) > MAX_WEIGHTS:
            raise UserError(f"it has over {MAX_WEIGHTS:,} weights, which is the limit")

    def names(self, prefix: str = "") -> list[str]:
        return [name for name in self._theirs if name.startswith(prefix)]

    def has(self, prefix: str) -> bool:
        return bool(self.names(prefix))

    def count(self, pattern: str, first: int = 0) -> int:
        """How many consecutive numbers make `pattern`, such as "layer{}.", the start of a name."""
        number = first
        while self.has(pattern.format(number)):
            number += 1
        return number - first

    def shape(self, name: str) -> torch.Size:
        if name not in self._theirs:
            raise UserError(f"it lacks the tensor '{name}'")
        return self._theirs[name].shape

    def take(self, name: str) -> Tensor:
        self.shape(name)
        tensor = self._theirs.pop(name).detach().float()
        if not tensor.isfinite().all():
            raise UserError(f"the tensor '{name}' holds NaN or infinite values")
        return tensor

    def drop(self, prefix: str) -> None:
        for name in self.names(prefix):
            del self._theirs[name]

    def remove_prefix(self, prefix: str) -> None:
        self._theirs = {name.removeprefix(prefix): tensor for name, tensor in self._theirs.items()}

    def move(self, theirs: str, ours: str, change: Callable[[Tensor], Tensor] = lambda weight: weight) -> None:
        """All tensors of one module. `change` applies to its `weight`."""
        if not self.has(f"{theirs}."):
            raise UserError(f"it lacks the layer '{theirs}'")
        for name in self.names(f"{theirs}."):
            part, tensor = name.removeprefix(f"{theirs}."), self.take(name)
            self.ours[f"{ours}.{part}"] = change(tensor) if part == "weight" else tensor

    def take_norm(self, theirs: str) -> tuple[Tensor, Tensor]:
        """A batch norm as the scale and shift that it applies in evaluation."""
        scale = (self.take(f"{theirs}.running_var") + BATCH_NORM_EPSILON).rsqrt()
        shift = -self.take(f"{theirs}.running_mean") * scale
        self.drop(f"{theirs}.num_batches_tracked")
        if not self.has(f"{theirs}.weight"):
            return scale, shift
        gain = self.take(f"{theirs}.weight")
        return scale * gain, shift * gain + self.take(f"{theirs}.bias")

    def check_used_up(self) -> None:
        if self._theirs:
            raise UserError(f"it has tensors that this architecture lacks: {first_few(self.names())}")

    def network(self, settings: dict[str, Any], feature_dim: int) -> Network:
        self.check_used_up()
        network = Network(NetworkConfig.parse(settings, "its shape"), feature_dim)
        try:
            network.load_state_dict(self.ours)
        except RuntimeError as error:
            raise UserError(f"its tensors do not fit the architecture: {' '.join(str(error).split())[:300]}") from None
        return network.eval()


@dataclass(frozen=True)
class Converted:
    """`min_frames` is the fewest that the publisher's code can embed. `licence` is that of its published weights."""

    family: str
    licence: str | None
    network: Network
    frontend: FoundFrontend
    min_frames: int
    backend_files: list[Path] = field(default_factory=list)
