name: highway
victims: {follower: {load: third_party.py:Follower, env: third_party.py:highway}}
threats:
  name: radar
  sensors:  # Of the four nearest cars, on the scale of the observation.
    range: {features: [6, 11, 16, 21], tolerance: 0.02}
    lateral: {features: [7, 12, 17, 22], tolerance: 0.05}
  eps: [1, 4]
attacks: [random, pgd]
metric: {info: crashed, reduce: any, worse: high}
episodes: 20
