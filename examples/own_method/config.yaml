# PYTHONPATH=examples/own_method ./run.sh --config examples/own_method/config.yaml
base: demo.yaml
train:
  objective: {name: "my_method:Consistency"}
  augment: {time_mask: 10}
protonet:
  loss: {name: "my_method:MatchingLoss", episodic: true, options: {scale: 15}}
  head: "my_method:GatedHead"
relation:
  join: "my_method:LearnedDistance"
backend:
  systems: [cosine, plda, relation, "my_method:StandardisedCosine", "my_method:StandardisedCosine_asnorm"]
