# Just enough training for a model to beat chance clearly.
base: demo.yaml
train:
  network: {encoder: xvector-small, layers: [[48, 5, 1], [48, 3, 2], [96, 1, 1]], dense: [32, 32]}
  batch: {size: 24, chunk_frames: [50, 70]}
  learning_rate: 1.0e-2
  precision: fp32
  steps: 120
  validations: 3
protonet: &episodes
  dense: [32]
  relation_width: 32
  batch: {speakers: [5, 8], chunk_frames: [50, 70]}
  precision: fp32
  steps: 30
relation: *episodes
backend: {lda_dim: 20, top: 20, systems: [cosine, plda, plda_asnorm, relation]}
