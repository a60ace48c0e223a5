"""Our names beside PyTorch's public ones."""
