"""The numerical inner loops, with a package for each device: `cpu` and `cuda`.

A kernel takes one block of documents and some arrays, and returns arrays. Both packages implement
`interface.Kernels`, and `layout.py` defines the arrays.
"""
