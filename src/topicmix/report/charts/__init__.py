"""Vega-Lite charts, each specified once for notebooks, files and the report."""
