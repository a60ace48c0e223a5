import pytest
import torch

import eagerflow as ef


@pytest.mark.parametrize(
    ("pattern", "lengths"),
    [
        ("b h w c -> b c h w", {}),
        ("b h w c -> (b h) (c w)", {}),
        ("b (h p) (w q) c -> b h w (p q c)", {"p": 2, "q": 3}),
        ("b ... c -> c ... b", {"c": 1}),
        ("b ... -> (...) b", {}),
        ("b h w c -> 1 (h b) () w c", {}),
    ],
)
def test_patterns_give_pytorchs_results(pattern, lengths):
    ours, theirs = (
        T.func.rearrange(list(T.arange(48).view(2, 4, 6, 1)), pattern, **lengths) for T in (ef, torch)
    )
    assert ours.tolist() == theirs.tolist()


@pytest.mark.parametrize(
    ("pattern", "lengths", "message"),
    [
        ("a b", {}, "one '->'"),
        ("a b -> a", {}, "same names"),
        ("a a -> a a", {}, "each once"),
        ("a (b -> a b", {}, "parentheses"),
        ("a 3 -> a 3", {}, "expected names"),
        ("a -> a", {}, "does not fit"),
        ("a (b c) -> a b c", {}, "cannot infer"),
        ("a (b c) -> a b c", {"b": 2}, "size 3 cannot be"),
        ("a b -> b a", {"c": 2}, "not in the pattern"),
    ],
)
def test_a_bad_pattern_is_named(pattern, lengths, message):
    with pytest.raises(ValueError, match=message):
        ef.func.rearrange(ef.ones(2, 3), pattern, **lengths)


def test_a_dimension_of_one_can_be_dropped():
    assert ef.func.rearrange(ef.arange(3).view(1, 3, 1), "1 a () ... -> a ...").tolist() == [0, 1, 2]
