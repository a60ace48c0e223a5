"""A whole process: its bits from run to run, its memory, and its exit."""

import gc
import importlib.util
import subprocess
import sys
from pathlib import Path

import pytest

import eagerflow as ef
from eagerflow import nn
from eagerflow.nn import functional as F
from eagerflow.utils.data import DataLoader, TensorDataset

TRAIN = """
def train(T, steps=2):
    T.manual_seed(0)
    model = T.nn.Sequential(T.nn.Conv2d(8, 16, 5), T.nn.BatchNorm2d(16), T.nn.Flatten(), T.nn.Linear(2304, 9))
    for _ in range(steps):
        model(T.randn(16, 8, 16, 16)).square().mean().backward()
    return model[0].weight.grad.tolist()
"""


def output_of(program, *arguments):
    command = [sys.executable, "-c", program, *arguments]
    done = subprocess.run(
        command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=120, check=False
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_a_seed_gives_the_same_bits_whatever_ran_before():
    program = """
import hashlib, sys
import eagerflow as ef
from benchmarks.workloads import WORKLOADS

ef.set_num_threads(3)
names = ["mlp", "convnet", "mobilenet", "gpt", "lstm"]
if sys.argv[1] == "used":
    neighbour = ef.ones(12_345)
    ef.full((10**7,), ef.nan)
    names.reverse()
for name in names:
    ef.manual_seed(0)
    job = WORKLOADS[name](ef)
    optimizer = ef.optim.Adam(job.model.parameters())
    for _ in range(2):
        job.loss(job.model, *(each[:4] for each in job.batch)).backward()
        optimizer.step()
    print(name, hashlib.sha1(b"".join(each.numpy() for each in job.model.state_dict().values())).hexdigest())
"""
    fresh, used = (sorted(output_of(program, state).splitlines()) for state in ("fresh", "used"))
    assert len(fresh) == 5
    assert fresh == used


def test_an_impossible_allocation_raises_and_work_goes_on():
    program = """
import resource
import eagerflow as ef
from eagerflow.nn import functional as F

HUGE, WIDE, one = 10**13, 10**7, ef.ones(1, 1, requires_grad=True)
rows = ef.empty(10**8, dtype=ef.float64)
mapped = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (mapped + 12 * 10**8,) * 2)
for attempt in (
    lambda: ef.zeros(HUGE),
    lambda: ef.empty(2**70),
    lambda: ef.arange(HUGE),
    lambda: ef.linspace(0, 1, HUGE),
    lambda: one.expand(WIDE, 1) @ one.expand(1, WIDE),
    lambda: F.conv2d(one[None], one[None, None], padding=WIDE),
    lambda: F.one_hot(ef.tensor([HUGE])),
    lambda: ef.autograd.grad((wide := one.expand(WIDE, WIDE))[[0], [0]].sum(), wide),
    lambda: ef.fft.fft(rows.view(ef.complex64)[11:]),  # the result fits, and the kernel's temporaries do not
):
    try:
        attempt()
    except RuntimeError:
        print((ef.ones(100, 100) @ ef.ones(100, 100)).sum().item())
"""
    assert output_of(program).split() == ["1000000.0"] * 9


def test_training_keeps_no_more_objects_or_bytes():
    ef.manual_seed(0)
    table, rnn, head = layers = nn.ModuleList([nn.Embedding(9, 64), nn.GRU(64, 64), nn.Linear(64, 9)])
    head.register_full_backward_hook(lambda *_: None)
    optimizer = ef.optim.AdamW(layers.parameters())
    scheduler = ef.optim.lr_scheduler.ExponentialLR(optimizer, 0.999)
    loader = DataLoader(TensorDataset(ef.randint(9, (75, 20))), 8, shuffle=True)

    def usage_after(epochs):
        for _ in range(epochs):
            for length, (batch,) in enumerate(loader, 11):
                optimizer.zero_grad()
                states = rnn(table(batch[:, :length].T))[0]
                states.register_hook(lambda grad: grad * 2)
                F.cross_entropy(head(states[-1]), batch[:, 0]).backward()
                nn.utils.clip_grad_norm_(layers.parameters(), 0.1)
                optimizer.step()
                scheduler.step()
        gc.collect()
        return len(gc.get_objects()), ef.memory_stats()["allocated_bytes"]

    (objects, nbytes), (later_objects, later_nbytes) = usage_after(6), usage_after(10)  # with every shortcut
    assert later_objects - objects < 50  # one a step would be 100
    assert later_nbytes <= nbytes


ENDINGS = {
    "threads in kernels": """
threading.Thread(target=train, args=(ef, 10**9), daemon=True).start()
threading.Thread(target=train, args=(ef, 20)).start()
""",
    "a daemon thread reading a loader": """
def read():
    for _ in DataLoader(range(10**9), num_workers=2):
        started.set()
started = threading.Event()
threading.Thread(target=read, daemon=True).start()
started.wait()
""",
    "workers outlive a forked child": """
train(ef)
batches = iter(DataLoader(range(50), num_workers=1, persistent_workers=True))
import warnings
warnings.filterwarnings("ignore", ".*multi-threaded")  # since 3.12, of any fork beside a thread
if not (child := os.fork()):
    train(ef)
    sys.exit()
assert os.waitpid(child, 0)[1] == 0
assert len(list(batches)) == 50
""",
    "first use during shutdown": """
class Late:
    def __del__(self):
        (self.x @ self.x).sum().backward()
late = Late()
late.x = ef.ones(200, 200, requires_grad=True)
""",
    "atexit": "atexit.register(train, ef)",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_the_interpreter_exits_cleanly(ending):
    # Handlers run last first, so this pause gives other threads time to meet what the rest have closed.
    start = "import atexit, os, sys, threading, time\natexit.register(time.sleep, 0.2)\n"
    start += "import eagerflow as ef\nfrom eagerflow.utils.data import DataLoader\n"
    assert not output_of(start + TRAIN + ENDINGS[ending])


@pytest.mark.parametrize("order", ["torch, eagerflow", "eagerflow, torch"])
@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_pytorch_works_in_the_same_process(order):
    program = f"""
import {order}
torch.set_num_threads(1), eagerflow.set_num_threads(3)
first = [train(T) for T in ({order})]
assert [train(T) for T in ({order})] == first
print(torch.get_num_threads(), eagerflow.get_num_threads())
"""
    assert output_of(TRAIN + program).split() == ["1", "3"]
