"""Time against held-out perplexity and coherence, for every LDA library that is installed.

python benchmarks/peers.py FILE TOPICS [PLOT.png] [LIBRARY ...]

With libraries named as in `trainers.py`, only those are run.
"""

import pickle
import sys
import tempfile
from pathlib import Path

from common import THREADS, measure_process, print_row  # isort: skip

import scipy.sparse as sp
import trainers
from scoring import compute_npmi, compute_perplexity, load_split


def measure_curves(train, test, n_topics, libraries):
    """Yield each library's name and its (seconds, perplexity, NPMI) at each iteration count."""
    print_row("Library", "Sweeps or passes", "Seconds", "Perplexity", "NPMI", "Peak MB")
    with tempfile.TemporaryDirectory() as directory:
        sp.save_npz(Path(directory, "train.npz"), train)
        for name in libraries:
            try:
                _, peak = measure_process(trainers.__file__, name, n_topics, directory)
            except RuntimeError as error:
                print_row(
                    name,
                    "did not run:",
                    *[line for line in str(error).split("\n") if "Error" in line][:1],
                )
                continue
            points = []
            for n_iterations, weights, seconds in pickle.loads(
                Path(directory, "runs").read_bytes()
            ):
                points.append(
                    (
                        seconds,
                        compute_perplexity(weights, train, test),
                        compute_npmi(weights, train),
                    )
                )
                print_row(
                    name,
                    n_iterations,
                    *map(format, points[-1], (".3g", ".0f", ".3f")),
                    f"{peak:.0f}",
                )
            yield name, points


def plot_curves(curves, title, path):
    import matplotlib.pyplot as plt

    figure, panels = plt.subplots(1, 2, figsize=(10, 4), layout="constrained")
    labels = "Held-out perplexity (lower is better)", "Coherence, NPMI (higher is better)"
    for column, (panel, label) in enumerate(zip(panels, labels, strict=True), 1):
        for (name, points), marker in zip(curves.items(), "os^vDPX*", strict=False):
            style = (
                {"color": "black", "linewidth": 2.5} if name == "topicmix" else {"linewidth": 1.2}
            )
            xs, ys = [p[0] for p in points], [p[column] for p in points]
            panel.plot(xs, ys, marker=marker, label=name, **style)
        panel.set(xscale="log", xlabel="Seconds", title=label)
        panel.xaxis.set_major_formatter("{x:g}")
        panel.grid(alpha=0.25)
        panel.spines[["top", "right"]].set_visible(False)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    figure.suptitle(title)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    (train, test), n_topics = load_split(sys.argv[1]), int(sys.argv[2])
    title = f"{train.shape[0]:,} documents, {train.sum():,} tokens, {n_topics} topics"
    title += f", {THREADS} thread" + "s" * (THREADS > 1)
    print(title)
    plots = [word for word in sys.argv[3:] if word.endswith(".png")]
    libraries = [word for word in sys.argv[3:] if word not in plots] or trainers.TRAINERS
    curves = dict(measure_curves(train, test, n_topics, libraries))
    for path in plots:
        plot_curves(curves, title, path)
