"""The size of an environment for sentence-transformers, and its time to a first embedding, beside PyTorch's.

It makes both environments in FOLDER, as a user would, unless they are there. A run is a new process that
imports the library, loads the model from the disk and embeds a sentence.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
LIBRARY = "sentence-transformers==6.3.0"
PROGRAM = """
import json, resource, sentence_transformers
model = sentence_transformers.SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
embedding = model.encode("A first sentence.").tolist()
print(json.dumps([embedding, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024]))
"""


def make(folder, steps):
    if not (folder / "made").exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        for step in steps:
            subprocess.run([folder / "bin/python", "-Im", *step], check=True, cwd=folder, stdout=sys.stderr)
        (folder / "made").touch()


def size(folder):
    return sum(Path(parent, name).lstat().st_size for parent, _, names in os.walk(folder) for name in names)


def embed(folder, **variables):
    """The seconds that it took, the embedding, and the peak of resident bytes."""
    start = time.perf_counter()
    output = subprocess.check_output([folder / "bin/python", "-Ic", PROGRAM], env=os.environ | variables)
    return time.perf_counter() - start, *json.loads(output)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--torch", default="torch==2.13.0", help="what to give pip for PyTorch")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    ours, theirs = folders = [options.folder.resolve() / name for name in ("eagerflow", "pytorch")]
    make(ours, [("pip", "install", ROOT), ("eagerflow", "activate"), ("pip", "install", LIBRARY)])
    make(theirs, [("pip", "install", options.torch, LIBRARY)])
    distance = math.dist(*(embed(folder)[1] for folder in folders))  # this fetches the model too
    if not distance < 1e-4:
        sys.exit(f"FAILED: the two embeddings are {distance:.3g} apart")
    runs = [[embed(folder, HF_HUB_OFFLINE="1") for folder in folders] for _ in range(options.runs)]
    print("| torch | Environment | First embedding | Peak memory |\n| --- | --- | --- | --- |")
    for folder, results in zip(folders, zip(*runs)):
        version = next(folder.glob("lib/*/site-packages/torch-*.dist-info")).stem.removeprefix("torch-")
        seconds, peak = (statistics.median(each[at] for each in results) for at in (0, 2))
        print(f"| {version} | {size(folder) / 1e6:,.0f} MB | {seconds:.1f} s | {peak / 1e6:,.0f} MB |")
    print(f"\nThe embeddings are {distance:.1e} apart.")


if __name__ == "__main__":
    main()
