"""Train the example on the installed eagerflow; fail on a warning, or unless all that is fast ran."""

import contextlib
import io
import platform
import re
import runpy
import sys
import warnings
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BACKENDS = {"native", "onednn"} if (sys.platform, platform.machine()) == ("linux", "x86_64") else {"native"}
LEAST_ACCURACY = 90


def main() -> None:
    warnings.simplefilter("error")
    import eagerflow  # Here, so that a warning on import fails too.
    from eagerflow._core.loader import WHY_UNCOMPILED

    package = Path(eagerflow.__file__).resolve().parent
    if (package.parent / "setup.py").exists():
        sys.exit(f"FAILED: expected an installed eagerflow, got the source tree in {package.parent}")
    if WHY_UNCOMPILED:
        sys.exit(f"FAILED: the core is not compiled: {WHY_UNCOMPILED}")
    sys.argv = [str(ROOT / "examples" / "classify_images.py"), "--epochs", "2"]
    with contextlib.redirect_stdout(io.StringIO()) as output, eagerflow.profiler.profile() as profile:
        runpy.run_path(sys.argv[0], run_name="__main__")
    accuracy = float(re.findall(r"test accuracy ([\d.]+)%", output.getvalue())[-1])
    if accuracy < LEAST_ACCURACY:
        sys.exit(f"FAILED: expected an accuracy of at least {LEAST_ACCURACY}%, got {accuracy}%")
    if missing := BACKENDS - {event.backend for event in profile.events()}:
        sys.exit(f"FAILED: no op ran on {' or '.join(sorted(missing))}")
    maps = Path("/proc/self/maps")
    runtimes = set(re.findall(r"/.*/libgomp.*", maps.read_text() if maps.exists() else ""))
    if len(runtimes) > 1:
        sys.exit(f"FAILED: expected one OpenMP runtime, got {sorted(runtimes)}")
    print(f"{package} trains to {accuracy}% on {' and '.join(sorted(BACKENDS))}", *runtimes, sep=", with ")


if __name__ == "__main__":
    main()
