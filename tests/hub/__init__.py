"""Tests of `eagerflow.hub`."""
