from functools import partial

from tests.op_table import FLOATS, Constant, Row, Uniform

SHAPES = [(7, 5), (), (2, 0)]
PAIRS = [((3, 1, 5), (4, 1)), ((), ()), ((0, 2), (1,))]
POSITIVE = partial(Uniform, low=0.2, high=4)
ABOVE_ONE = partial(Uniform, low=1.2, high=14)
PROBABILITY = partial(Uniform, low=0.01, high=0.99)
WIDE = partial(Uniform, low=-25, high=25)


def anywhere(shape):
    return shape


def fixed(domain):
    return lambda shape: Constant(domain(shape))


def call(name, T, *inputs):
    return (getattr(T, name, None) or getattr(T.special, name))(*inputs)


def rows(names, *domains, dtypes=FLOATS, **options):
    shapes = PAIRS if len(domains) == 2 else [(each,) for each in SHAPES]
    samples = [tuple(domain(shape) for domain, shape in zip(domains, each)) for each in shapes]
    return [Row(name, partial(call, name), samples, dtypes, **options) for name in names.split()]


POLYNOMIALS = (
    "chebyshev_polynomial_t chebyshev_polynomial_u chebyshev_polynomial_v chebyshev_polynomial_w "
    "hermite_polynomial_h hermite_polynomial_he laguerre_polynomial_l legendre_polynomial_p"
)
# PyTorch's trigamma, which these gradients meet, is right to about nine digits.
TRIGAMMA = 100
# PyTorch has no gradients for these, and its Bessel functions of the first kind are right to seven digits.
OF_SCIPY = {"order": 0, "special": False, "tolerance": 1e4}


def airy_ai_slope(T, x):
    if T.__name__ == "torch":
        return (T.special.airy_ai(x + 1e-5) - T.special.airy_ai(x - 1e-5)) / 2e-5
    x = x.detach().cpu().requires_grad_()
    with T.enable_grad():
        return T.autograd.grad(T.special.airy_ai(x).sum(), x)[0]


ROWS = [
    *rows("asinh erfc erfcx ndtr log_ndtr", anywhere, dtypes=(*FLOATS, "int64")),
    *rows("i0 i1 i0e i1e", WIDE),
    *rows("acosh", ABOVE_ONE),
    *rows("atanh erfinv ndtri logit entr", PROBABILITY),
    *rows("lgamma digamma", ABOVE_ONE, tolerance=TRIGAMMA),
    *rows("bessel_j0 bessel_j1 bessel_y0 bessel_y1 airy_ai", POSITIVE, **OF_SCIPY),
    *rows("modified_bessel_k0 modified_bessel_k1", POSITIVE, **OF_SCIPY),
    *rows("scaled_modified_bessel_k0 scaled_modified_bessel_k1", POSITIVE, **OF_SCIPY),
    Row("airy_ai_slope", airy_ai_slope, [(POSITIVE((3, 2)),)], ("float64",), **OF_SCIPY),
    *rows("spherical_bessel_j0", WIDE, order=0),
    Row(
        "polygamma",
        lambda T, x: T.polygamma(2, x),
        [(ABOVE_ONE(each),) for each in SHAPES],
        special=False,  # at infinity PyTorch gives NaN for 0
        tolerance=TRIGAMMA,
    ),
    *rows("signbit", anywhere, dtypes=(*FLOATS, "int8", "uint8")),
    *rows("frexp", WIDE, order=1),
    *rows("hypot logaddexp logaddexp2 copysign", anywhere, anywhere),
    *rows("nextafter", anywhere, anywhere, dtypes=(*FLOATS, "float16"), order=0, tolerance=0),
    *rows("gcd lcm", anywhere, anywhere, dtypes=("int64", "int8", "uint8")),
    *rows("xlogy xlog1py", anywhere, POSITIVE),
    *rows("zeta", fixed(ABOVE_ONE), ABOVE_ONE, special=False),
    *rows("igamma igammac", fixed(POSITIVE), POSITIVE),
    *rows(POLYNOMIALS, PROBABILITY, partial(Uniform, low=-2, high=9), order=0, special=False),
]
