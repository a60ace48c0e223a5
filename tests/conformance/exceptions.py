"""Every departure from a plain comparison with PyTorch, with its reason, as docs/supported.md shows it."""

from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase


@dataclass(frozen=True)
class Departure:
    """`patterns` name ops. With no function they are not run, and do not count.

    `through(library, output, arguments, keywords)` gives what is compared and differentiated instead.
    `without(sample)` says whether a sample is left out, and `adjust(sample)` changes one in place.
    """

    patterns: str
    reason: str
    through: Callable | None = None
    without: Callable | None = None
    adjust: Callable | None = None

    @property
    def counted(self):
        return bool(self.through or self.without or self.adjust)


def _no_dropout(sample):
    if "dropout_p" in sample.kwargs:
        sample.kwargs["dropout_p"] = 0.0
    elif len(sample.args) > 9:
        sample.args = (*sample.args[:9], 0.0, *sample.args[10:])


def _dim(arguments, keywords, position):
    return keywords.get("dim", arguments[position] if len(arguments) > position else -1)


def _values_and_indexed(position):
    """Which of several equal elements is chosen is unspecified, so compare what the indices point at."""

    def through(library, output, arguments, keywords):
        input = arguments[0].detach()
        if not isinstance(output, tuple) or not input.ndim:
            return output
        values, indices = output
        dim = _dim(arguments, keywords, position)
        return values, input.gather(dim, indices if indices.ndim == input.ndim else indices.unsqueeze(dim))

    return through


def _on_the_triangle(library, output, arguments, keywords):
    *values, factor = [each for each in arguments if not isinstance(each, bool)]
    upper = keywords.get("upper", arguments[-1] is True)
    function = library.cholesky_solve if values else library.cholesky_inverse
    return output.detach(), function(*values, factor.triu() if upper else factor.tril(), upper)


def _sorted_by(library, output, arguments, keywords):
    input = arguments[0].detach()
    return (
        input.gather(_dim(arguments, keywords, 1), output)
        if input.ndim and not keywords.get("stable")
        else output
    )


def _sorted(library, output, arguments, keywords):
    return output if keywords.get("stable") else _values_and_indexed(1)(library, output, arguments, keywords)


def _singular(transposed):
    def through(library, output, arguments, keywords):
        left, values, right = output
        count = values.shape[-1]
        product = (left[..., :count] * values.unsqueeze(-2)) @ (right.mH if transposed else right)[
            ..., :count, :
        ]
        return values, product, (left.mH @ left).detach(), (right.mH @ right).detach()

    return through


def _eigenvectors(library, output, arguments, keywords):
    return output[0], output[1].abs()


DEPARTURES = [
    Departure(
        "_[!_]* torch.* jiterator_* native_* *_backward grid_sampler_* bmm/triton_optimized slice masked.* "
        "hash_tensor */without_cudnn",
        "Private, prototype or for a GPU only.",
    ),
    Departure(
        "cauchy exponential geometric log_normal normal normal/* uniform rand* multinomial bernoulli "
        "*_lowrank nn.functional.*dropout nn.functional.dropout?d */with_train nn.functional.rrelu "
        "nn.functional.fractional_max_pool3d",
        "Random.",
    ),
    Departure(
        "nn.functional.scaled_dot_product_attention nn.functional.multi_head_attention_forward",
        "Dropout is random, so its probability is set to 0.",
        adjust=_no_dropout,
    ),
    Departure(
        "nn.functional.fractional_max_pool2d",
        "Samples that do not fix the regions are random.",
        without=lambda sample: sample.kwargs.get("_random_samples") is None,
    ),
    Departure(
        "empty empty_like empty_strided empty_permuted new_empty new_empty_strided",
        "The values are unspecified: shapes and dtypes are compared.",
        through=lambda library, output, *_: library.zeros_like(output.detach()),
    ),
    Departure(
        "sort", "Unless `stable`, indices of ties are compared by the elements they pick.", through=_sorted
    ),
    Departure("argsort", "As for `sort`.", through=_sorted_by),
    Departure("topk kthvalue", "As for `sort`.", through=_values_and_indexed(2)),
    Departure("median nanmedian mode", "As for `sort`.", through=_values_and_indexed(1)),
    Departure(
        "linalg.svd",
        "Singular vectors have no fixed sign: the values, the product and orthogonality are compared.",
        through=_singular(False),
    ),
    Departure(
        "as_strided_scatter",
        "PyTorch's gradient for the input fails its own `gradcheck`: only values are compared.",
        through=lambda library, output, *_: output.detach(),
    ),
    Departure(
        "cholesky_solve cholesky_inverse",
        "PyTorch gives a gradient to the triangle that is not read: that of the other is compared.",
        through=_on_the_triangle,
    ),
    Departure(
        "special.bessel_j0 special.bessel_y1",
        "PyTorch's are right to seven digits, so float64 is left out.",
        without=lambda sample: sample.input.itemsize == 8 and sample.input.is_floating_point(),
    ),
    Departure("svd", "As for `linalg.svd`.", through=_singular(True)),
    Departure(
        "linalg.eigh linalg.eig",
        "Eigenvectors have no fixed sign: their absolute values are compared.",
        through=_eigenvectors,
    ),
]


def departures_of(name):
    return [each for each in DEPARTURES if any(fnmatchcase(name, glob) for glob in each.patterns.split())]


def is_excluded(name):
    return any(not each.counted for each in departures_of(name))
