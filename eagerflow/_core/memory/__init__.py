"""Buffers, and who may read, write and move them."""
