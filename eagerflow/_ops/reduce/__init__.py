"""Ops along a dimension."""
