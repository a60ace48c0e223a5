"""Build an sdist, and a manylinux wheel from it, and train the example on that in a fresh environment."""

import argparse
import os
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SIZE_LIMIT_MB = 300
SPARE = "eagerflow/_backends/libgomp.so.1"
NOT_SHIPPED = (".ci/", ".gitignore")


def require(condition: object, failure: str) -> None:
    if not condition:
        sys.exit(f"FAILED: {failure}")


def run(*command: str | Path, cwd: Path, **settings: str) -> str:
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    environment |= {"PIP_DISABLE_PIP_VERSION_CHECK": "1", "TQDM_DISABLE": "1", **settings}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    require(done.returncode == 0, f"{' '.join(map(str, command))}\n{done.stdout}{done.stderr}")
    return done.stdout.strip()


def copy_sources(target: Path) -> list[str]:
    """Copy what git does not ignore, so that no earlier build can supply a file. Returns the names."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    listed = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
    require(listed.returncode == 0, f"expected a git clone in {ROOT}")
    names = [name for name in listed.stdout.split("\0") if (ROOT / name).is_file()]
    for name in names:
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, target / name)
    return names


def check_sdist(sdist: Path, sources: list[str]) -> None:
    with tarfile.open(sdist) as archive:
        found = {name.partition("/")[2] for name in archive.getnames()}
    missing = {name for name in sources if not name.startswith(NOT_SHIPPED)} - found
    require(not missing, f"the sdist lacks {sorted(missing)}; add them to MANIFEST.in")


def check_wheel(wheel: Path, sources: list[str]) -> None:
    require(
        f"-cp3{sys.version_info.minor}-" in wheel.name and "-any." not in wheel.name,
        f"wrong tag in {wheel.name}",
    )
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
    metadata = {name for name in names if name.partition("/")[0].endswith(".dist-info")}
    require(any(name.endswith("/LICENSE") for name in metadata), "the wheel lacks the licence")
    expected = {"eagerflow/py.typed", "eagerflow/_backends/native/libkernels.so"}
    expected |= {name for name in sources if name.startswith("eagerflow/")}
    expected |= {f"eagerflow/_{name}" for name in sources if name.startswith(("kernels/", "docs/"))}
    expected.add("eagerflow/_docs/CHANGELOG.md")
    core, suffix = "eagerflow/_core/compiled/", sysconfig.get_config_var("EXT_SUFFIX")
    typed = [name.removesuffix(".pxd") for name in sources if name.endswith(".pxd") and "machine" not in name]
    expected |= {f"{core}sources{suffix}.txt", *(core + name.replace("/", ".") + suffix for name in typed)}
    found = set(names) - metadata
    require(not expected - found, f"the wheel lacks {sorted(expected - found)}")
    require(not found - expected, f"the wheel has stray files: {sorted(found - expected)}")


def size_mb(folder: Path) -> float:
    return sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir()) / 1e6


def new_environment(folder: Path) -> Path:
    venv.create(folder, symlinks=True, clear=True, with_pip=True)
    return folder / "bin" / "python"


def train(python: Path, **settings: str) -> str:
    report = run(python, ROOT / "tools" / "check_install.py", cwd=python.parent, **settings)
    print(report, flush=True)
    return report


def check_use(wheel: Path, scratch: Path) -> None:
    print(f"Installing {wheel.name} and training the example ...", flush=True)
    user = new_environment(scratch / "user")
    empty = size_mb(scratch / "user")
    run(user, "-m", "pip", "install", f"{wheel}[examples]", cwd=scratch)
    size = size_mb(scratch / "user") - empty
    require(size < SIZE_LIMIT_MB, f"expected an install under {SIZE_LIMIT_MB} MB, got {size:.0f} MB")
    print(f"It takes {size:.0f} MB with its dependencies.")
    run(user.with_name("eagerflow"), "info", cwd=scratch)
    run(user.with_name("eagerflow"), "docs", "launcher", cwd=scratch)
    require(SPARE not in train(user), "the wheel's libgomp was loaded in place of the system's")
    if "linux" in wheel.name and wheel.stem.endswith("x86_64"):
        (scratch / "libgomp.so.1").touch()  # the loader stops at it, as on a machine that has none
        require(SPARE in train(user, LD_LIBRARY_PATH=str(scratch)), "the wheel's libgomp was not loaded")


def check_routes(builder: Path, wheel: Path, sdist: Path, scratch: Path) -> None:
    source, identity = scratch / "source", ("-c", "user.name=check", "-c", "user.email=")
    for step in (["init"], ["add", "."], [*identity, "commit", "--message", "The source"]):
        run("git", *step, cwd=source)
    run(builder, "-m", "pip", "install", "uv", cwd=scratch)
    for url in (wheel.as_uri(), sdist.as_uri(), f"git+{source.as_uri()}"):
        for installer in ("pip", "uv"):
            print(f"Installing {url} with {installer} ...", flush=True)
            user = new_environment(scratch / "user")
            install = [user, "-m", "pip", "install"]
            if installer == "uv":
                install = [builder.with_name("uv"), "pip", "install", "--python", user]
            run(*install, url, "tqdm", cwd=scratch)  # older pips take no extra with a git+file URL
            train(user)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="copy the sdist and the wheel here")
    parser.add_argument(
        "--routes",
        action="store_true",
        help="install both and a git URL, with pip and uv: 4 more builds",
    )
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        sources = copy_sources(scratch / "source")
        builder = new_environment(scratch / "builder")

        print("Building an sdist, and a wheel from it ...", flush=True)
        run(builder, "-m", "pip", "install", "build", cwd=scratch)
        run(builder, "-m", "build", "--outdir", "dist", "source", cwd=scratch)
        (sdist,), (wheel,) = scratch.glob("dist/*.tar.gz"), scratch.glob("dist/*.whl")
        check_sdist(sdist, sources)
        check_wheel(wheel, sources)
        if sys.platform == "linux":
            run(builder, "-m", "pip", "install", "auditwheel", "patchelf", "wheel", cwd=scratch)
            path = f"{builder.parent}{os.pathsep}{os.environ['PATH']}"
            run(builder, ROOT / "tools" / "repair_wheel.py", wheel, "dist", cwd=scratch, PATH=path)
            wheel.unlink()
            (wheel,) = scratch.glob("dist/*manylinux*.whl")

        check_use(wheel, scratch)
        if options.keep:
            shutil.copytree(scratch / "dist", options.keep, dirs_exist_ok=True)
        if options.routes:
            check_routes(builder, wheel, sdist, scratch)


if __name__ == "__main__":
    main()
