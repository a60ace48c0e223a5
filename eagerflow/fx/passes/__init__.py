"""Analyses of graphs."""

from eagerflow.fx.passes import shape_prop, split_module
