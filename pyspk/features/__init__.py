"""MFCC, fbank, VAD, CMN and waveform augmentation."""

from pyspk.features import silero  # noqa: F401 (it registers itself)
