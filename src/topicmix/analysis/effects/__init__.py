"""Regressions of topic proportions on document covariates."""
