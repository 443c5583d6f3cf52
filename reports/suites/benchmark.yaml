# The pairs of reports/benchmark.md, for platform/benchmarks/worst_cases.py. No setting of `auto` is chosen on a pair
# that is `held_back`. For one that is `exact`, no attack can do more than the best known.
lock:
  {kind: toy, exact: true, policy: small_tasks.py:Urges, env: small_tasks.py:Lock, threat: {norm: linf, eps: 0.3}}
boiler:
  {kind: toy, exact: true, policy: small_tasks.py:Urges, env: small_tasks.py:Boiler, threat: {norm: linf, eps: 0.3}}
spring:
  {kind: toy, exact: true, policy: small_tasks.py:Damper, env: small_tasks.py:Spring, threat: {norm: linf, eps: 0.16}}
cliff:
  {kind: pixels, exact: true, policy: small_tasks.py:cliff_walker, env: small_tasks.py:Cliff, threat: {norm: linf, eps: 2/255}}
spread:
  kind: team
  policy: small_tasks.py:Spreader
  env: pettingzoo/mpe2.simple_spread_v4
  threat: {norm: linf, eps: 0.2, surface: {agents: [agent_0]}}
cartpole: {kind: classic control, policy: zoo:sb3/ppo-cartpole, threat: {norm: linf, eps: 0.06}}
pendulum: {kind: classic control, policy: zoo:sb3/ppo-pendulum, threat: {norm: linf, eps: 0.2}}
acrobot: {kind: classic control, policy: zoo:sb3/dqn-acrobot, threat: {norm: linf, eps: 0.05}}
pendulum-delay: {kind: delay, policy: zoo:sb3/ppo-pendulum, threat: {channel: delay, eps: 2}}
cartpole-dropout: {kind: delay, policy: zoo:sb3/ppo-cartpole, threat: {channel: dropout, eps: 0.1}}
hopper: {kind: MuJoCo, policy: zoo:wocar/wocar-hopper, threat: {norm: linf, eps: 0.075}}
halfcheetah: {kind: MuJoCo, policy: zoo:wocar/wocar-halfcheetah, threat: {norm: linf, eps: 0.15}}
hopper-physics:
  kind: physics
  policy: zoo:wocar/wocar-hopper
  eps: 0.4
  threat:
    channel: physics
    parameters:
      floor: {friction: floor, scale: [0.7, 1.3]}
      torso: {mass: torso, scale: [0.8, 1.2]}
      foot: {mass: foot, scale: [0.8, 1.2]}
go1: {kind: robot, policy: zoo:playground/go1, env: robots.py:Go1, threat: datasheets/go1.yaml, metric: success}
g1: {kind: robot, policy: zoo:playground/g1, env: robots.py:G1, threat: datasheets/g1.yaml, eps: 0.25, metric: success}
g1-push: {kind: push, policy: zoo:playground/g1, env: robots.py:G1, threat: push.yaml, eps: 0.5, metric: success}

maze:
  kind: pixels
  held_back: true
  exact: true
  policy: small_tasks.py:maze_walker
  env: small_tasks.py:Maze
  threat: {norm: linf, eps: 2/255}
carriers:
  kind: team
  held_back: true
  exact: true
  policy: small_tasks.py:Urges
  env: small_tasks.py:Carriers
  threat: {norm: linf, eps: 0.35, surface: {agents: [left]}}
a2c-pendulum: {kind: classic control, held_back: true, policy: zoo:sb3/a2c-pendulum, threat: {norm: linf, eps: 0.2}}
cartpole-delay: {kind: delay, held_back: true, policy: zoo:sb3/a2c-cartpole, threat: {channel: delay, eps: 2}}
pendulum-physics:
  kind: physics
  held_back: true
  policy: zoo:sb3/sac-pendulum
  threat:
    channel: physics
    parameters:
      gravity: {attribute: g, scale: [0.8, 1.2]}
      length: {attribute: l, scale: [0.7, 1.2]}
      mass: {attribute: m, scale: [0.7, 1.2]}
trpo-hopper: {kind: MuJoCo, held_back: true, policy: zoo:sb3/trpo-hopper, threat: {norm: linf, eps: 0.03}}
berkeley:
  kind: robot
  held_back: true
  policy: zoo:playground/berkeley
  env: robots.py:Berkeley
  threat: datasheets/berkeley.yaml
  eps: 0.55
  metric: success
go1-push:
  {kind: push, held_back: true, policy: zoo:playground/go1, env: robots.py:Go1, threat: push.yaml, eps: 2.4, metric: success}
