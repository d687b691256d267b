# Deep Speaker (Li et al., 2017): a ResCNN, pre-trained with softmax, then hard triplets mined from a history.
# It wants a GPU.
features: {kind: fbank, conf: fbank.conf, vad_conf: vad.conf, cmn_window: 300}

train:
  # Unlike the paper, the embedding is batch-normalised: otherwise the hardest triplets draw all embeddings together.
  network: {encoder: rescnn, output: normalised}
  # Triplets compare by cosine, so the softmax does too: AM-softmax without a margin.
  loss: {name: am-softmax, margin: 0}
  batch: {size: 64, chunk_frames: [160, 160]}
  learning_rate: 1.0e-3
  epochs: 10

finetune:
  loss: {name: hard-triplet, margin: 0.2, history: 10, anchors: 16, triplets_per_anchor: 2}
  batch: {speakers: [320, 320], chunks: 2}
  learning_rate: 1.0e-4
  schedule: cosine
  epochs: 20

protonet: {enabled: false}
relation: {enabled: false}
backend: {lda_dim: 200, systems: [cosine, cosine_asnorm, plda], preferred_system: cosine}
