# The ranges in the training settings of mujoco_playground.
name: whole
together:
  - sensors:
      velocity: {features: "0:3", tolerance: 0.1, names: [x, y, z]}
      gyro: {features: "3:6", tolerance: 0.2, names: [x, y, z]}
      gravity: {features: "6:9", tolerance: 0.05, names: [x, y, z]}
      joint_angles:
        features: "12:24"
        tolerance: 0.03
        names: &joints [
          LL_HR, LL_HAA, LL_HFE, LL_KFE, LL_FFE, LL_FAA, LR_HR, LR_HAA, LR_HFE, LR_KFE, LR_FFE, LR_FAA
        ]
      joint_rates: {features: "24:36", tolerance: 1.5, names: *joints}
  - channel: physics
    parameters:
      floor: {friction: floor, range: [0.4, 1]}
      links: {mass: all, scale: [0.9, 1.1], each: true}
      payload: {mass: torso, add: [-1, 1]}
      joint_friction: {joint_friction: all, scale: [0.9, 1.1], each: true}
      armature: {armature: all, scale: [1, 1.05], each: true}
      zeros: {zero: all, add: [-0.05, 0.05], each: true}
  - {channel: push, velocity: 2, every: 5s}
