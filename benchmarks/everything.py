"""Measure all that docs/performance.md reports, and draw its chart.

Each part is one command of `run.py`. Its tables and figures go to FOLDER, as PART.txt and PART.json.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from workloads import WORKLOADS

HERE = Path(__file__).parent
STEPS = " ".join(WORKLOADS)
PARTS = {
    "runtimes": "runtimes",
    "jobs": "jobs --dnnl none",
    "workloads": f"{STEPS} --tuned --dnnl none",
    "calls": "startup small_calls products serving",
    "compiled": "compiled",
    "width": "width",
    "programs": "transforms graphs distributed pinned row_fill generation int8 --gpt2 distilbert/distilgpt2",
    "batches": f"{STEPS} --no-torch --batch-scale 10",
    "avx2": f"{STEPS} serving jobs",
}
# Each of these holds one library to that instruction set.
AVX2 = {
    "EAGERFLOW_ISA": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def measure(part: str, folder: Path, options: list[str]) -> bool:
    """Whether it succeeded."""
    figures = folder / f"{part}.json"
    figures.unlink(missing_ok=True)
    command = [sys.executable, HERE / "run.py", *PARTS[part].split(), *options, "--json", figures]
    variables = os.environ | (AVX2 if part == "avx2" else {})
    print(f"{part}: run.py {PARTS[part]}", flush=True)
    with open(folder / f"{part}.txt", "wb") as log:
        if subprocess.run(command, stdout=log, stderr=log, env=variables).returncode:
            return False
    chart = [sys.executable, HERE / "chart.py", figures, folder / "performance.svg"]
    return part != "runtimes" or not subprocess.run(chart).returncode


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to run.py.")
    parser.add_argument("--folder", type=Path, default=Path("build", "figures"))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    options, rest = parser.parse_known_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    if failed := [part for part in options.parts if not measure(part, options.folder, rest)]:
        sys.exit(f"FAILED: see {', '.join(str(options.folder / f'{part}.txt') for part in failed)}")


if __name__ == "__main__":
    main()
