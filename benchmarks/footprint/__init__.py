"""Each public op's and layer's peak memory, forward and backward, against the size of its job."""
