"""Every benchmark that takes a corpus, and the combinatorial paper's tables.

python benchmarks/run.py               on the State of the Union addresses
python benchmarks/run.py FILE TOPICS
"""

import subprocess
import sys
import tempfile
from pathlib import Path

BENCHMARKS_DIRECTORY = Path(__file__).parent

with tempfile.TemporaryDirectory() as directory:
    if not (corpus := sys.argv[1:]):
        subprocess.run([sys.executable, "-m", "topicmix", "demo", "-o", directory], check=True)
        corpus = [Path(directory, "passages.parquet"), "50"]
    for script, *arguments in [
        ("peers.py", *corpus, "peers.png"),
        *((name, *corpus) for name in ("lda.py", "limits.py", "sam.py", "text.py", "analysis.py")),
        ("scale.py", "streaming", *corpus),
        ("paper.py",),
    ]:
        print(f"\n{script}", flush=True)
        subprocess.run([sys.executable, BENCHMARKS_DIRECTORY / script, *arguments], check=True)
