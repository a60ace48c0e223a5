import subprocess
import sys
from pathlib import Path


def test_subclasses_keep_their_class_and_intercept_calls():
    program = Path(__file__).with_name("subclass_program.py")
    done = subprocess.run([sys.executable, program], capture_output=True, text=True, check=False)
    assert done.stdout == "done", done.stderr
