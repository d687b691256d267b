# The student of `pyspk distil`: the TDNN of cpu.yaml, which learns from the teacher alone and so needs no labels.
base: cpu.yaml
train:
  objective: {name: distillation}
  loss: {name: none}
  projection: null
