"""The files that a policy ships as: ONNX, TorchScript and torch.export. None of them names its environment."""
