"""Featurizers, which convert documents to an estimator's input: counts, tf-idf or embeddings."""
