# The ranges in the training settings of unitree_rl_gym. Its noise is scaled as the controller's readings are.
name: whole
together:
  - sensors:
      gyro: {features: "0:3", tolerance: 0.05, names: [x, y, z]}
      gravity: {features: "3:6", tolerance: 0.05, names: [x, y, z]}
      joint_angles:
        features: "9:19"
        tolerance: 0.01
        names: &joints [
          left_hip_yaw, left_hip_roll, left_hip_pitch, left_knee, left_ankle, right_hip_yaw, right_hip_roll,
          right_hip_pitch, right_knee, right_ankle
        ]
      joint_rates: {features: "19:29", tolerance: 0.075, names: *joints}
  - channel: physics
    parameters:
      floor: {friction: floor, range: [0.1, 1.25]}
      payload: {mass: pelvis, add: [-1, 3]}
  # In training a push sets the velocity, up to this on each axis. Here it adds up to this in any direction.
  - {channel: push, velocity: 1.5, every: 5s}
