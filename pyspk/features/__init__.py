"""MFCC, fbank, VAD, CMN and waveform augmentation."""
