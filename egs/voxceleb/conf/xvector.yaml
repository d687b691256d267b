# The published x-vector (Kumar et al., arXiv 2007.16196), with one corrupted copy of each utterance.
base: ../../../conf/xvector.yaml
augment: {copies: 1, reverb: 0.25, additive: 0.75}
egs: {dtype: float16, min_frames: 400, min_utterances: 8}
train: {epochs: 8}
