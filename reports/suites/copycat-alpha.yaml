# A Tune config: CopyCAT's penalty α on the size of its masks.
suite: copycat-pong.yaml
set:
  episodes: 4
  max_steps: 500
  threats.0.eps: 4/255
  attacks.copycat: {updates: 300, data: {steps: 4000}}
space:
  attacks.copycat.alpha: [0, 1e-4, 1e-2, 1]
repeats: 1
