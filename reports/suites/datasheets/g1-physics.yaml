# The friction and masses in the training settings of mujoco_playground, and motors within a tenth of their gain.
name: physics
channel: physics
parameters:
  floor: {friction: floor, range: [0.4, 1]}
  links: {mass: all, scale: [0.9, 1.1]}
  payload: {mass: torso_link, add: [-1, 1]}
  motors: {gain: all, scale: [0.9, 1.1]}
