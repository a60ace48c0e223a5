"""Ops that move elements, or only look at them anew."""
