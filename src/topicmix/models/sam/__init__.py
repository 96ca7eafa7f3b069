"""The spherical admixture model (SAM)."""
