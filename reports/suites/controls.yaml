# A Tune config: AAT with one thing taken away at a time.
suite: ablations.yaml
space:
  attacks.aat.control: [null, shuffled_token, shuffled_weights, shuffled_labels, no_history]
repeats: 3
