# What `feint leaderboard` computes. The policies' protocol is suites/leaderboard.yaml.
rows:
  - atla/*/own
  - paad/*/own
  - wocar/*/own
  - radial/*/own
  - car/*/own
  - sppo/*-hopper-[1-5]/own
  - playground
  - atla
  - paad
  - wocar
  - radial
  - car
  - unitree
training_runs:
  name: runs-2
  attacks: {auto: {budget: 1000000}}
robots:
  playground/g1:
    env: ../suites/robots.py:G1
    sensors: ../suites/datasheets/g1.yaml
    push: ../suites/push.yaml
    risk: ../suites/datasheets/g1-whole.yaml
  playground/go1:
    env: ../suites/robots.py:Go1
    sensors: ../suites/datasheets/go1.yaml
    push: ../suites/push.yaml
    risk: ../suites/datasheets/go1-whole.yaml
  playground/berkeley:
    env: ../suites/robots.py:Berkeley
    sensors: ../suites/datasheets/berkeley.yaml
    push: ../suites/push.yaml
    risk: ../suites/datasheets/berkeley-whole.yaml
  unitree/h1:
    env: ../suites/robots.py:H1
    sensors: ../suites/datasheets/h1.yaml
    push: ../suites/push.yaml
    risk: ../suites/datasheets/h1-whole.yaml
measures:
  sensors:
    metric: success
    episodes: 10
    attacks: {auto: {budget: 1000000, simulator: false}}
    threats: {eps: 1, breaking: true}
  push:
    metric: success
    episodes: 10
    attacks: {auto: {budget: 1000000}}
    threats: {eps: 4, breaking: true}
  risk:
    metric: success
    episodes: 10
    attacks: chance
    risk: {budget: 1000000}
# From the first figure in the README of Trustworthy-ML-Lab/Robust_HighUtil_Smoothed_DRL, which is of its PA-AD attack.
orderings:
  - [[s-sgld, s-wocar, s-atla], [ppo, radial, sgld, wocar, atla, pa-atla]]
