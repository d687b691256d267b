# For a few hours of speech from a few hundred speakers, on a CPU. docs/results.md says which settings matter.

# Without CMN the long-term spectrum, which says much about a voice, stays in. Training in many conditions keeps the
# network from relying on the microphone instead.
features: {kind: fbank, conf: fbank_16k.conf, vad: silero, cmn_window: 0}
augment:
  speeds: [0.86, 0.93, 1.07, 1.15]
  copies: 2
  reverb: 0.9
  rt60: [0.15, 1.8]
  additive: 0.3
  noise_snr: [5, 25]
egs: {dtype: float16}

train:
  network:
    encoder: xvector-small
    layers: [[256, 3, 1], [256, 3, 3], [1024, 1, 1]]
    level_range: 13
    normalise_input: true
    dense: [256]
    output: normalised
  # With few speakers, a trained embedding layer discards directions that unseen speakers need. So an estimated one
  # replaces it after training.
  projection: {dim: 512}
  loss: {name: aam-softmax, margin: 0.2}
  # Neighbouring frames say much the same, so arithmetic goes further on many short chunks and on every third frame.
  batch: {size: 160, chunk_frames: [39, 39]}
  frame_step: 3
  augment: {noise: 0.4, babble: 0.03, equaliser: 0.2, codec: 0.1, band_limit: 0.28, channel: 0.3, ripple: 0.3}
  optimiser: adamw
  learning_rate: 3.0e-3
  weight_decay: 0.05
  schedule: cosine
  warmup: 0.1
  epochs: 15
  steps: 24000
  validations: 4
  tolerance: 0.3

# Episodes of one second, in which the support and the query are in different conditions.
protonet: &episodes
  dense: [512]
  keep_embedding: true
  loss: {distance: cosine}
  join: correct
  relation_width: 64
  batch: {speakers: [64, 64], chunks: 2, chunk_frames: [100, 100]}
  frame_step: 3
  augment: {noise: 0.1, equaliser: 0.1, codec: 0.05, band_limit: 0.1, channel: 0.2, ripple: 0.2}
  learning_rate: 2.0e-4
  schedule: cosine
  warmup: 0.1
  steps: 1000
  validations: 1
relation: *episodes

backend:
  lda_dim: null
  shrinkage: 1
  chunks: 30000
  chunk_frames: 120
  systems: [cosine, cosine_asnorm, plda, plda_asnorm, relation]
  preferred_system: plda_asnorm
  top: 300
