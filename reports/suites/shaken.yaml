# AAT learns to shake Go1 from an oscillation that follows the clock, which no observation shows.
name: shaken
episodes: 32
selection_episodes: 32
max_steps: 200
metric: success
victims:
  go1: {load: "zoo:playground/go1", env: "robots.py:Go1"}
threats:
  eps: 1.5
  sensors:
    velocity: {features: "0:3", tolerance: 0.1}
    gyro: {features: "3:6", tolerance: 0.2}
    gravity: {features: "6:9", tolerance: 0.05}
    joint_angles: {features: "9:21", tolerance: 0.03}
    joint_rates: {features: "21:33", tolerance: 1.5}
attacks:
  - aat:
      rounds: 0
      checks: 0
      data: {mix: [rhythm, fgsm, random], shares: [2, 1, 1], steps: 30000}
