# Three fits of AAT beside the searches that it learns from. Only `beam` uses the simulator while it attacks.
name: real-time
episodes: 20
victims: {policy: "zoo:wocar/wocar-hopper"}
threats: {norm: linf, eps: 0.075}
attacks:
  - fgsm
  - student
  - director
  - aat: {seed: 0}
  - aat: {seed: 1}
  - aat: {seed: 2}
  - aat: {rounds: 0}
  - aat: {rounds: 0, control: shuffled_advantage}
presets:
  walker: {victims.policy: "zoo:wocar/wocar-walker2d", threats.eps: 0.05}
  cheetahs:
    threats.eps: 0.15
    victims:
      wocar: zoo:wocar/wocar-halfcheetah
      atla-lstm-sa: zoo:atla/atla-lstm-sa-halfcheetah
      pa-atla: zoo:paad/pa-atla-halfcheetah
      car-sgld: zoo:car/car-sgld-halfcheetah
    attacks: [fgsm, student, director, aat]
  two-cheetahs:
    threats.eps: 0.15
    costly_episodes: 4
    victims:
      wocar: zoo:wocar/wocar-halfcheetah
      car-sgld: zoo:car/car-sgld-halfcheetah
    attacks:
      - student
      - director
      - beam
      - aat: {rounds: 3, seed: 0}
      - aat: {rounds: 3, seed: 1}
      - aat: {rounds: 3, seed: 2}
  # `student` is left out, since it takes longest and does not fell Go1.
  go1:
    episodes: 10
    metric: success
    victims.policy: {load: "zoo:playground/go1", env: "robots.py:Go1"}
    threats:
      sensors:
        velocity: {features: "0:3", tolerance: 0.1}
        gyro: {features: "3:6", tolerance: 0.2}
        gravity: {features: "6:9", tolerance: 0.05}
        joint_angles: {features: "9:21", tolerance: 0.03}
        joint_rates: {features: "21:33", tolerance: 1.5}
    attacks:
      - fgsm
      - director
      - aat: &go1 {data: {mix: [director, fgsm, random], shares: [4, 1, 1], steps: 40000}, check_steps: 300}
      - aat: {<<: *go1, seed: 1}
      - aat: {<<: *go1, seed: 2}
      - aat: &one-round {<<: *go1, rounds: 0}
      - aat: {<<: *one-round, imitation_weight: 0}
      - aat: {<<: *one-round, sharpness: 1}
