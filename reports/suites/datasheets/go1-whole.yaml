# The ranges in the training settings of mujoco_playground, which have no pushes for this robot.
name: whole
together:
  - sensors:
      velocity: {features: "0:3", tolerance: 0.1, names: [x, y, z]}
      gyro: {features: "3:6", tolerance: 0.2, names: [x, y, z]}
      gravity: {features: "6:9", tolerance: 0.05, names: [x, y, z]}
      joint_angles:
        features: "9:21"
        tolerance: 0.03
        names: &joints [
          FR_hip, FR_thigh, FR_calf, FL_hip, FL_thigh, FL_calf, RR_hip, RR_thigh, RR_calf, RL_hip, RL_thigh, RL_calf
        ]
      joint_rates: {features: "21:33", tolerance: 1.5, names: *joints}
  - channel: physics
    parameters:
      floor: {friction: floor, range: [0.4, 1]}
      links: {mass: all, scale: [0.9, 1.1], each: true}
      payload: {mass: trunk, add: [-1, 1]}
      joint_friction: {joint_friction: all, scale: [0.9, 1.1], each: true}
      armature: {armature: all, scale: [1, 1.05], each: true}
      zeros: {zero: all, add: [-0.05, 0.05], each: true}
      balance: {center_of_mass: trunk, add: [-0.05, 0.05]}
