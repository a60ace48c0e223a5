"""From an op's declaration to its kernel."""
