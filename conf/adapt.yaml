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

# Episodes gain only if the frame layers learn too. The recipe sizes them for the data and the device.
protonet: &episodes
  dense: [192]
  keep_embedding: true
  freeze_norms: true
  loss: {distance: cosine, initial_scale: 20, all_pairs: true}
  join: correct
  relation_width: 64
  batch: {speakers: [48, 48], chunks: 2, chunk_frames: [100, 100], pad: true}
  learning_rate: 3.0e-4
  part_rates: {relation: 1.0e-3}
  schedule: cosine
  warmup: 0.1
  epochs: 4
  steps: 110
  validations: 1
relation: *episodes

backend:
  lda_dim: null
  shrinkage: 1
  systems: [cosine, cosine_asnorm, lda, lda_asnorm, relation, relation_asnorm]
  preferred_system: cosine_asnorm
  top: 100
