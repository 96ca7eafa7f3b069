"""The topic models of a matrix: a package for each model, and the code that they share.

An estimator validates its input and builds a `Corpus`, and `driver.solve` runs the model's solver.
"""
