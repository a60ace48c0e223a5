"""Fourier transforms and tapers."""
