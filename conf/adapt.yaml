# For ./run.sh --init: a model adapts to your speakers. The front end and the network are the initial model's.
# That model stays the final one unless the validation speakers show that another is better.
augment: {copies: 1, reverb: 0.4, additive: 0.7, noise_snr: [5, 25]}
egs: {dtype: float16}

train:
  loss: {name: aam-softmax, margin: 0.2}
  batch: {size: 32, chunk_frames: [150, 150]}
  # A channel that is silent on your data would get a variance near zero, and then explode on other audio.
  freeze_norms: true
  optimiser: adamw
  learning_rate: 1.0e-4
  schedule: cosine
  warmup: 0.2
  epochs: 2
  steps: 100
  validations: 2

protonet: &episodes
  dense: [192]
  keep_embedding: true
  freeze_frames: true
  loss: {distance: cosine}
  join: compare
  relation_width: 128
  batch: {speakers: [12, 12], chunks: 2, chunk_frames: [150, 150]}
  learning_rate: 1.0e-4
  schedule: cosine
  epochs: 2
  steps: 100
  validations: 1
relation: *episodes

backend:
  lda_dim: null
  shrinkage: 1
  systems: [cosine, cosine_asnorm, lda, lda_asnorm]
  preferred_system: cosine_asnorm
  top: 100
