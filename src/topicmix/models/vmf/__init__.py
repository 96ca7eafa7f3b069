"""The von Mises-Fisher (vMF) mixture model. Its EM iteration is in `models/clustering.py`."""
