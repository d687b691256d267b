"""From drawn chunks to a network's input on the device."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from pyspk.egs.store import Chunks, Egs
from pyspk.features.augment import Augmenter
from pyspk.features.augment_config import AugmentConfig
from pyspk.features.matrices import LOG_FLOOR
from pyspk.features.options import DecibelFbankOptions, FbankOptions, SpectralOptions
from pyspk.nn.corruptions import BatchCorruption
from pyspk.nn.frontend import BatchFeatures, channel_basis, mask_bands, random_channel
from pyspk.nn.mel_augment import MelConditions
from pyspk.training.config import FeatureAugmentConfig

log = logging.getLogger(__name__)
T = TypeVar("T")
_RESIDENT_SHARE = 0.5


def prefetched(load: Callable[[int], T], numbers: Iterable[int], workers: int) -> Iterator[T]:
    """`map(load, numbers)`, worked out a little ahead by threads."""
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[T]] = deque()
        for number in numbers:
            pending.append(pool.submit(load, number))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _fits_on_gpu(egs: Egs, device: torch.device) -> bool:
    size = egs.dtype.itemsize * egs.dim * int(egs.index.length.sum())
    return device.type == "cuda" and size < _RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]


@dataclass(frozen=True)
class Loaded:
    """A batch on the host. `values` are chunks (batch, frames, dim) or, with resident egs, their frames' numbers."""

    values: Tensor
    corruption: BatchCorruption | None = None


class Feeder:
    """`load` runs in prefetch threads and `features` in the training step."""

    def __init__(
        self,
        egs: Egs,
        device: torch.device,
        augment: FeatureAugmentConfig,
        waveform_augment: AugmentConfig,
        resident: bool | None = None,
    ) -> None:
        self.egs, self.device, self._augment = egs, device, augment
        options = egs.frontend.features
        self._basis: Tensor | None = None
        if isinstance(options, SpectralOptions | DecibelFbankOptions):
            self._basis = channel_basis(options, augment.channel, augment.ripple).to(device)
        self._conditions: MelConditions | None = None
        if augment.has_conditions and egs.frontend.gives_mel_energies:
            self._conditions = MelConditions(cast(FbankOptions, options)).to(device)
        elif augment.has_conditions:
            log.warning("Training goes without simulated noise and telephone lines, which need fbanks without CMN")
        self._front: BatchFeatures | None = None
        self._augmenter: Augmenter | None = None
        self._resident: Tensor | None = None
        if egs.is_waveform:
            self._front = BatchFeatures(egs.frontend.audio_options(), egs.frontend.cmn_window).to(device)
            if waveform_augment.corrupts or waveform_augment.peak_normalise:
                self._augmenter = Augmenter(waveform_augment, self._front.options.rate)
        elif resident or (resident is None and _fits_on_gpu(egs, device)):
            lengths = egs.index.length
            self._first_frames = np.cumsum(lengths) - lengths
            self._resident = torch.empty(
                int(lengths.sum()), egs.dim, dtype=getattr(torch, egs.dtype.name), device=device
            )
            for row, (first, frames) in enumerate(zip(self._first_frames.tolist(), lengths.tolist(), strict=True)):
                self._resident[first : first + frames] = torch.tensor(egs.read_row(row, 0, frames))
            log.info("The egs are resident on %s", device)

    @property
    def extra_frames(self) -> int:
        """A crop of a waveform gives this many frames fewer than its length in shifts."""
        return 0 if self._front is None else -(-self._front.options.window_samples // self.egs.dim) - 1

    def host_tensor(self, array: np.ndarray) -> Tensor:
        tensor = torch.from_numpy(array)
        return tensor.pin_memory() if self.device.type == "cuda" else tensor

    def load(self, chunks: Chunks, rng: np.random.Generator) -> Loaded:
        if self._resident is not None:
            firsts = self._first_frames[chunks.rows] + chunks.starts
            return Loaded(self.host_tensor(firsts[:, None] + np.arange(chunks.frames)))
        values = self.host_tensor(self.egs.read(chunks))
        if self._augmenter is None:
            return Loaded(values)
        drawn = [self._augmenter.draw(chunks.frames * self.egs.dim, rng) for _ in chunks.rows]
        return Loaded(values, BatchCorruption(drawn, self.host_tensor))

    def _in_conditions(self, features: Tensor, conditions: MelConditions) -> Tensor:
        augment = self._augment
        energies = conditions.with_babble(features.exp(), augment.babble)
        energies = conditions.with_noise(energies, augment.noise, augment.noise_snr)
        energies = conditions.equalised(energies, augment.equaliser)
        energies = conditions.coded(energies, augment.codec)
        energies = conditions.band_limited(energies, augment.band_limit)
        return energies.clamp_min(LOG_FLOOR).log()

    def features(self, loaded: Loaded, augmented: bool = True) -> Tensor:
        """What `load` returned -> (batch, frames, dim), in float32."""
        features, augment = loaded.values.to(self.device, non_blocking=True), self._augment
        if self._resident is not None:
            features = self._resident[features]
        features = features.float()
        if self._front is not None:
            waves = features.flatten(1)
            features = self._front(loaded.corruption(waves) if loaded.corruption else waves)
        if not augmented:
            return features
        if self._conditions is not None:
            features = self._in_conditions(features, self._conditions)
        if augment.channel or augment.ripple:
            # Without the feature settings, each dimension gets an offset of its own, in proportion to its spread.
            basis = torch.diag(augment.channel * features.std(dim=(0, 1))) if self._basis is None else self._basis
            features = random_channel(features, basis)
        for axis, width in ((1, augment.time_mask), (2, augment.frequency_mask)):
            if width:
                features = mask_bands(features, axis, width, fill=features.mean(dim=(0, 1)))
        return features
