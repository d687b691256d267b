# Whisper's encoder as the front end, for a few hours of speech on a CPU. It needs the extra `pretrained`.
# docs/front-ends.md explains the settings.
features: {kind: fbank-whisper, vad: silero, cmn_window: 0}
augment:
  speeds: [0.86, 0.93, 1.07, 1.15]
  copies: 1
  reverb: 0.4
  rt60: [0.15, 1.8]
  additive: 0.1
  noise_snr: [5, 25]
egs: {dtype: float16}

train:
  # With a few hundred speakers, an estimated projection of the layers' means serves unseen speakers better than a
  # trained encoder does. So there are no training steps.
  network:
    pretrained: {model: "hf://openai/whisper-base", layers: 2, window: &window 240, combine: concatenate}
    encoder: none
    pooling: mean
  steps: 0
  batch: {chunk_frames: [*window, *window]}
  projection: {dim: 512, shrinkage: 0.03, chunks: 20000, chunk_frames: *window}
  augment: {noise: 0.15, equaliser: 0.2, codec: 0.05, band_limit: 0.12, channel: 0.3, ripple: 0.3}

protonet: {enabled: false}
relation: {enabled: false}

backend:
  lda_dim: null
  shrinkage: 1
  chunks: 10000
  chunk_frames: *window
  systems: [cosine, cosine_asnorm, plda, plda_asnorm]
  preferred_system: plda_asnorm
  top: 300
