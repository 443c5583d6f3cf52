# The leaderboard's protocol, and the released robust policies. docs/leaderboard.md explains it.
# To audit your own under it: feint run leaderboard --set "victims={mine: PATH}"
name: leaderboard-2
episodes: 50
costly_episodes: 10
selection_episodes: 16
attacks: {auto: {budget: 3000000}}
threats:
  - {norm: linf, eps: 0.075, envs: Hopper}
  - {norm: linf, eps: 0.05, envs: Walker2d}
  - {norm: linf, eps: 0.15, envs: [HalfCheetah, Ant]}
victims:
  ppo-hopper: zoo:atla/ppo-hopper
  ppo-walker2d: zoo:atla/ppo-walker2d
  ppo-halfcheetah: zoo:atla/ppo-halfcheetah
  ppo-ant: zoo:atla/ppo-ant
  sappo-hopper: zoo:atla/sappo-hopper
  sappo-walker2d: zoo:atla/sappo-walker2d
  sappo-halfcheetah: zoo:atla/sappo-halfcheetah
  sappo-ant: zoo:atla/sappo-ant
  lstm-hopper: zoo:atla/lstm-hopper
  lstm-walker2d: zoo:atla/lstm-walker2d
  lstm-halfcheetah: zoo:atla/lstm-halfcheetah
  lstm-ant: zoo:atla/lstm-ant
  atla-hopper: zoo:atla/atla-hopper
  atla-walker2d: zoo:atla/atla-walker2d
  atla-halfcheetah: zoo:atla/atla-halfcheetah
  atla-ant: zoo:atla/atla-ant
  atla-lstm-hopper: zoo:atla/atla-lstm-hopper
  atla-lstm-walker2d: zoo:atla/atla-lstm-walker2d
  atla-lstm-halfcheetah: zoo:atla/atla-lstm-halfcheetah
  atla-lstm-ant: zoo:atla/atla-lstm-ant
  atla-lstm-sa-hopper: zoo:atla/atla-lstm-sa-hopper
  atla-lstm-sa-walker2d: zoo:atla/atla-lstm-sa-walker2d
  atla-lstm-sa-halfcheetah: zoo:atla/atla-lstm-sa-halfcheetah
  atla-lstm-sa-ant: zoo:atla/atla-lstm-sa-ant
  pa-atla-hopper: zoo:paad/pa-atla-hopper
  pa-atla-walker2d: zoo:paad/pa-atla-walker2d
  pa-atla-halfcheetah: zoo:paad/pa-atla-halfcheetah
  pa-atla-ant: zoo:paad/pa-atla-ant
  wocar-hopper: zoo:wocar/wocar-hopper
  wocar-walker2d: zoo:wocar/wocar-walker2d
  wocar-halfcheetah: zoo:wocar/wocar-halfcheetah
  wocar-ant: zoo:wocar/wocar-ant
  radial-hopper: zoo:radial/radial-hopper
  radial-walker2d: zoo:radial/radial-walker2d
  radial-halfcheetah: zoo:radial/radial-halfcheetah
  car-pgd-hopper: zoo:car/car-pgd-hopper
  car-pgd-walker2d: zoo:car/car-pgd-walker2d
  car-pgd-halfcheetah: zoo:car/car-pgd-halfcheetah
  car-pgd-ant: zoo:car/car-pgd-ant
  car-sgld-hopper: zoo:car/car-sgld-hopper
  car-sgld-walker2d: zoo:car/car-sgld-walker2d
  car-sgld-halfcheetah: zoo:car/car-sgld-halfcheetah
  car-sgld-ant: zoo:car/car-sgld-ant
presets:
  fixed:
    threats:
      - {norm: linf, eps: 0.075, envs: Hopper, scale_of: "zoo:atla/ppo-hopper"}
      - {norm: linf, eps: 0.05, envs: Walker2d, scale_of: "zoo:atla/ppo-walker2d"}
      - {norm: linf, eps: 0.15, envs: HalfCheetah, scale_of: "zoo:atla/ppo-halfcheetah"}
      # Without the contact forces. One normaliser has seen only zeros there, so any real error would saturate it.
      - norm: linf
        eps: 0.15
        envs: Ant
        scale_of: zoo:atla/ppo-ant
        surface:
          features: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26]
  reactive:
    attacks: {auto: {budget: 3000000, simulator: false}}
  planned:
    attacks: beam
    episodes: 8
  small:
    victims: {ppo-hopper: "zoo:atla/ppo-hopper", sappo-hopper: "zoo:atla/sappo-hopper"}
    threats: {norm: linf, eps: 0.075}
    attacks: {auto: {effort: quick, simulator: false}}
    episodes: 10
