"""PyTorch's own test databases, run against eagerflow."""
