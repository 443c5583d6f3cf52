name: auto
victims: {wocar: ../../../shared/victims/hopper-wocar}
threats: {norm: linf, eps: 0.075}
episodes: 50
selection_episodes: 16
presets:
  walker: {victims.wocar: ../../../shared/victims/walker2d-wocar, threats.eps: 0.05}
