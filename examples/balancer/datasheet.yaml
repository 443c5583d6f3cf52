# datasheet.yaml
sensors:
  encoder: {features: [0], tolerance: 0.005}        # m
  inclinometer: {features: [1], tolerance: 0.05}    # rad
  tachometer: {features: [2], tolerance: 0.02}      # m/s
  gyro: {features: [3], tolerance: 0.05}            # rad/s
