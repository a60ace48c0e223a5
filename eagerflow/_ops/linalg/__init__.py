"""Products, solvers and factorisations."""
