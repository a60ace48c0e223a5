import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves

import eagerflow as ef
from tests.func.programs import PROGRAMS


@pytest.mark.filterwarnings("ignore:There is a performance drop", "ignore::DeprecationWarning:torch")
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_pytorchs_results(name):
    expected = tree_leaves(PROGRAMS[name](torch))
    for ours, theirs in zip(tree_leaves(PROGRAMS[name](ef)), expected, strict=True):
        ours, theirs = (each.detach().resolve_conj().numpy() for each in (ours, theirs))
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, rtol=1e-8, atol=1e-9)
