"""Documents with planted topics and Zipf word frequencies. It needs only NumPy and SciPy."""

import numpy as np
import scipy.sparse as sp

N_WORDS, N_TOPICS = 100_000, 100


def generate_tokens(n_docs, length, seed):
    """Return word indices of shape (n_docs, length). Each document mixes four topics.

    A token draws a rank by Zipf's law. With probability 0.7 it is then replaced by the word of
    about that rank that belongs to its topic. The most frequent words belong to no topic.
    """
    rng, shape = np.random.default_rng(seed), (n_docs, length)
    ranks = np.exp(rng.uniform(np.log(10), np.log(N_WORDS + 10), shape)).astype(np.int32) - 10
    ranks = ranks.clip(0, N_WORDS - 1)
    doc_topics = rng.integers(0, N_TOPICS, (n_docs, 4), np.int32)
    topics = np.take_along_axis(doc_topics, (4 * rng.random(shape, "f") ** 2).astype(np.int32), 1)
    is_topical = (ranks >= N_TOPICS) & (rng.random(shape, "f") < 0.7)
    return np.where(is_topical, ranks - ranks % N_TOPICS + topics, ranks)


def generate_counts(n_docs, length, seed=0):
    parts = []
    for start in range(0, n_docs, 20_000):
        words = generate_tokens(min(20_000, n_docs - start), length, (seed, start))
        words.sort()
        arrays = np.ones(words.size, np.int32), words.ravel(), np.arange(len(words) + 1) * length
        parts.append(sp.csr_matrix(arrays, (len(words), N_WORDS)))
        parts[-1].sum_duplicates()
    return sp.vstack(parts, "csr")


def write_parquet(path, n_docs, length=50):
    """Write the columns `id`, `text`, `group` and `date`, in row groups of 100,000."""
    import polars as pl
    import pyarrow.parquet as pq

    syllables = [c + v for c in "bdfgklmnprstv" for v in "aeio"]
    words = pl.Series(
        ["".join(syllables[w // 52**i % 52] for i in range(3)) + "x" for w in range(N_WORDS)]
    )
    writer = None
    for start in range(0, n_docs, 100_000):
        rows = np.arange(start, min(start + 100_000, n_docs))
        tokens = words.gather(generate_tokens(len(rows), length, start).ravel())
        table = pl.DataFrame(
            {
                "id": rows,
                "text": tokens.reshape((len(rows), length)).arr.join(" "),
                "group": rows % 7,
                "date": pl.Series(18_000 + rows * 1500 // n_docs).cast(pl.Date),
            }
        ).to_arrow()
        writer = writer or pq.ParquetWriter(path, table.schema)
        writer.write_table(table)
    writer.close()
