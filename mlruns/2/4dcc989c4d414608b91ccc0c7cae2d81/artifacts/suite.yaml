name: w
