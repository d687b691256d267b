# A small run of every stage, for the synthetic demo.
features: {kind: mfcc, conf: mfcc.conf, vad_conf: vad.conf, cmn_window: 300}

train:
  network: {encoder: xvector-small}
  loss: {name: aam-softmax}
  batch: {size: 32, chunk_frames: [100, 150]}
  optimiser: adamw
  learning_rate: 3.0e-3
  weight_decay: 0.05
  epochs: 15
  steps: 700
  validations: 5
  tolerance: 0.2

protonet: &episodes
  dense: [128]
  keep_embedding: true
  loss: {distance: cosine}
  join: compare
  relation_width: 128
  batch: {speakers: [8, 16], chunks: 3, chunk_frames: [100, 150]}
  learning_rate: 1.0e-3
  schedule: cosine
  epochs: 5
  steps: 150
  validations: 2
  tolerance: 0.2
relation: *episodes

backend: {lda_dim: 50, systems: [cosine, plda, relation], preferred_system: plda}
