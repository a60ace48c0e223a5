"""Rewrites of traced models."""
