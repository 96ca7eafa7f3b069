"""Long sequences of rows, in partitions that are stored in memory, on disk or on a cluster.

`Partitioned` describes work on the partitions, and an `Executor` runs it. So each step of a fit is
written once, as a pure function of one partition.
"""
