"""Stores beside PyTorch's. Every server is the test's own, on this machine."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch.distributed

import eagerflow as ef
from eagerflow import distributed as dist
from eagerflow.distributed import _debug
from eagerflow.distributed._venues import SECRET
from tests.compat.test_launcher import launch

SOON = timedelta(seconds=0.05)


def history(library, store):
    store.set("a", "one"), store.append("a", b"\0"), store.multi_set(["b", "c"], ["", "three"])
    swaps = ("a", "no", "x"), ("c", "three", "3"), ("new", "", "fresh"), ("absent", "old", "x")
    found = [store.compare_set(*each) for each in swaps]
    found += store.add("n", 5), store.add("n", -7), store.multi_get(["a", "b", "c", "n"])
    found += store.check(["a", "b"]), store.check(["absent"]), store.delete_key("b"), store.delete_key("b")
    store.queue_push("q", "first"), store.queue_push("q", "")
    found += store.queue_len("q"), store.queue_pop("q"), store.queue_pop("q")
    with pytest.raises(library.QueueEmptyError):
        store.queue_pop("q", False)
    with pytest.raises(library.DistStoreError):
        store.wait(["absent"], SOON)
    return found


@pytest.mark.parametrize("kind", ["hash", "file", "prefix", "local", "tcp"])
def test_every_store_answers_as_pytorchs(kind, tmp_path, monkeypatch):
    monkeypatch.setenv(SECRET, "known to all" * (kind == "tcp"))
    store = dist.FileStore(tmp_path / "store") if kind == "file" else dist.HashStore()
    if kind == "prefix":
        store.set("a", "another")
        store = dist.PrefixStore("p", store)
    elif kind in ("local", "tcp"):
        master = dist.TCPStore("127.0.0.1", 0, is_master=True)
        store = dist.TCPStore("127.0.0.1", master.port)
    assert history(dist, store) == history(torch.distributed, torch.distributed.HashStore())
    assert sorted(store.list_keys()) == ["a", "c", "n", "new"]


def test_a_served_store_counts_right_and_knows_strangers(monkeypatch):
    monkeypatch.setenv(SECRET, "right")
    master = dist.TCPStore("127.0.0.1", 0, is_master=True)
    with ThreadPoolExecutor(4) as pool:
        counts = pool.map(lambda _: dist.TCPStore("127.0.0.1", master.port).add("n", 1), range(40))
        assert sorted(counts) == list(range(1, 41))
    with pytest.raises(dist.DistStoreError, match="1 of 2 have come"):
        dist.TCPStore("127.0.0.1", 0, 2, True, timedelta(seconds=0.5))
    monkeypatch.setenv(SECRET, "wrong")
    with pytest.raises(dist.DistNetworkError, match="stranger"):
        dist.TCPStore("127.0.0.1", master.port)


MEETING = """
import torch, torch.distributed as dist

def work(rank, port):
    store = dist.PrefixStore("job", dist.TCPStore("127.0.0.1", port))
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
    dist.all_reduce(total := torch.tensor(rank + 1))
    store.set(f"total {rank}", str(total.item()))

if __name__ == "__main__":
    master = dist.TCPStore("127.0.0.1", 0, is_master=True)
    torch.multiprocessing.spawn(work, (master.port,), 2)
    print(master.multi_get(["job/total 0", "job/total 1"]))
"""


def test_ranks_meet_by_a_store(tmp_path):
    assert launch(tmp_path, MEETING) == "[b'3', b'3']\n"


def test_facts_about_backends():
    def facts(library):
        names = "gloo", "nccl", "mpi", "cpu:gloo,cuda:nccl"
        ops = [getattr(library.ReduceOp, each.name) for each in dist.ReduceOp]
        return [repr(library.BackendConfig(each)) for each in names], list(map(library.supports_complex, ops))

    assert facts(dist) == facts(torch.distributed)


def test_calls_are_printed_on_request(monkeypatch, capsys):
    monkeypatch.setattr(_debug, "_level", None)
    monkeypatch.setenv("TORCH_DISTRIBUTED_DEBUG", "detail")
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        dist.all_reduce(ef.ones(2))
        assert (dist.get_backend_config(), dist.get_pg_count()) == ("cpu:gloo,cuda:gloo", 1)
    finally:
        dist.destroy_process_group()
    assert "[rank 0] all_reduce(float32[2], SUM)" in capsys.readouterr().err
