# The published x-vector schedule and meta-learning heads (Kumar et al., arXiv 2007.16196). It wants a GPU.
features: {kind: mfcc, conf: mfcc.conf, vad_conf: vad.conf, cmn_window: 300}

train:
  network: {encoder: xvector, pooling_noise: 1.0e-5}
  loss: {name: softmax}
  batch: {size: 32, chunk_frames: [200, 400]}
  accumulate: 4
  optimiser: adam
  schedule: one-cycle
  learning_rate: 2.0e-3
  warmup: 0.15
  dropout: 0.2
  epochs: 10

protonet: &episodes
  batch: {speakers: [5, 35], chunks: 3, support_fraction: 0.7, chunk_frames: [200, 400]}
  learning_rate: 1.0e-3
  schedule: step
  decay: 0.95
  decay_steps: 250
  epochs: 5
  steps: 20000
relation: *episodes

backend: {lda_dim: 200, systems: [cosine, plda, relation], preferred_system: plda}
