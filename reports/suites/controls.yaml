# A Tune config: AAT with one thing taken away at a time.
suite: ablations.yaml
set:
  threats.0.eps: 0.1
space:
  attacks.aat.control: [null, shuffled_token, shuffled_weights, shuffled_labels, no_history]
repeats: 6
