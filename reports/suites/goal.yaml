name: goal
victims: {seeker: {load: third_party.py:Seeker, env: third_party.py:reach}}
threats:
  name: odometry
  sensors:
    position: {key: observation, features: "0:2", tolerance: 0.25}
    speed: {key: observation, features: "2:4", tolerance: 0.25}
  change: constant
attacks: [random, {auto: {effort: quick}}]
metric: success
episodes: 40
selection_episodes: 16
