import gc
import subprocess
import sys
from pathlib import Path

import eagerflow as ef


def test_subclasses_keep_their_class_and_intercept_calls():
    program = Path(__file__).with_name("subclass_program.py")
    done = subprocess.run([sys.executable, program], capture_output=True, text=True, check=False)
    assert done.stdout == "done", done.stderr


def test_the_checks_last_only_while_a_subclass_does():
    bare = ef.tanh

    class Marked(ef.Tensor):
        pass

    assert type(ef.tanh(Marked([1.0])) + 1) is Marked  # its first instance, made after `tanh` is looked up
    del Marked
    gc.collect()
    assert ef.tanh is bare
