"""Train the example on the installed eagerflow; fail on a warning or unless both fast backends ran."""

import contextlib
import io
import re
import runpy
import sys
import warnings
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BACKENDS = {"native", "onednn"}
LEAST_ACCURACY = 90


def main() -> None:
    warnings.simplefilter("error")
    import eagerflow  # Here, so that a warning on import fails too.

    package = Path(eagerflow.__file__).resolve().parent
    if (package.parent / "setup.py").exists():
        sys.exit(f"FAILED: expected an installed eagerflow, got the source tree in {package.parent}")
    sys.argv = [str(ROOT / "examples" / "classify_images.py"), "--epochs", "2"]
    with contextlib.redirect_stdout(io.StringIO()) as output, eagerflow.profiler.profile() as profile:
        runpy.run_path(sys.argv[0], run_name="__main__")
    accuracy = float(re.findall(r"test accuracy ([\d.]+)%", output.getvalue())[-1])
    if accuracy < LEAST_ACCURACY:
        sys.exit(f"FAILED: expected an accuracy of at least {LEAST_ACCURACY}%, got {accuracy}%")
    if missing := BACKENDS - {event.backend for event in profile.events()}:
        sys.exit(f"FAILED: no op ran on {' or '.join(sorted(missing))}")
    print(f"{package} trains to {accuracy}% on oneDNN and the native kernels")


if __name__ == "__main__":
    main()
