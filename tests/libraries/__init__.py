"""Jobs on PyTorch's libraries, as their users write them. docs/libraries.md says how to run them."""
