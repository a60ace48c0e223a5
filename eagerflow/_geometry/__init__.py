"""What ops and kernels agree on about shapes."""
