"""What a worker computes: training, collecting, fitting, evaluating and certifying."""
