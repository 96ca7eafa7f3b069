"""Latent Dirichlet allocation. `update.py` has the CVB0 update, and `solver.py` its schedule."""
