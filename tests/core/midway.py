"""Running something in the middle of a write, as another thread might."""

from contextlib import contextmanager

from eagerflow._core.dispatch import backends


@contextmanager
def before_the_kernel(name, action):
    """Call `action` once, when the gate has been passed and the kernel of op `name` is about to run."""
    intruder, due = backends.Backend("intruder", -1), [action]

    @intruder.planner(name)
    def plan(*specs):
        run = backends.second_choice(name, intruder, (), specs)
        return lambda *arrays: (due and due.pop()(), run(*arrays))

    backends.forget_plans()
    try:
        yield
    finally:
        backends.BACKENDS.remove(intruder)
        backends.forget_plans()
    assert not due
