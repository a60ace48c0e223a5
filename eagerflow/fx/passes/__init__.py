"""Analyses of graphs."""

from eagerflow.fx.passes import shape_prop
