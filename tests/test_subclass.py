import subprocess
import sys
from pathlib import Path

import eagerflow as ef


def test_subclasses_keep_their_class_and_intercept_calls():
    program = Path(__file__).with_name("subclass_program.py")
    done = subprocess.run([sys.executable, program], capture_output=True, text=True, check=False)
    assert done.stdout == "done", done.stderr


def test_the_checks_last_only_while_an_instance_does():
    bare = ef.tanh

    class Marked(ef.Tensor):
        pass

    assert ef.tanh is bare
    marked = ef.ones(2).as_subclass(Marked)
    assert type(ef.tanh(marked) + 1) is Marked
    del marked
    assert ef.tanh is bare
    marked = Marked([1.0])  # before `ef.tanh` is looked up; docs/pytorch.md states that limit
    assert type(ef.tanh(marked)) is Marked
