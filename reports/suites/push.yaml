# One push of the floating base in each episode. With a limit of 1 m/s, ε is its size in m/s.
channel: push
velocity: 1
eps: 0.7
