from tests.op_table import Row, Uniform

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


def with_weights(layer, weights):
    """The layer, with its parameters replaced by the row's inputs."""
    for (name, _), weight in zip(list(layer.named_parameters()), weights, strict=True):
        delattr(layer, name)
        setattr(layer, name, weight)
    return layer


def shapes(kind, features, hidden, num_layers=1, bidirectional=False, bias=True, proj_size=0, **_):
    width, size, directions = GATES[kind] * hidden, proj_size or hidden, 1 + bidirectional
    found = []
    for layer in range(num_layers):
        own = [(width, size * directions if layer else features), (width, size)]
        found += (own + [(width,)] * 2 * bias + [(size, hidden)] * bool(proj_size)) * directions
    return [Uniform(shape, -(hidden**-0.5), hidden**-0.5) for shape in found]


def layer_row(name, kind, sizes, op=None, lengths=None, **settings):
    """`sizes` are (steps, batch, features, hidden); a batch of None is unbatched."""
    count = 1 + (kind == "LSTM")
    stacked = settings.get("num_layers", 1) * (1 + settings.get("bidirectional", False))

    def function(T, input, *rest):
        state, weights = rest[:count], rest[count:]
        layer = with_weights(getattr(T.nn, kind)(input.shape[-1], state[-1].shape[-1], **settings), weights)
        if lengths:
            input = T.nn.utils.rnn.pack_padded_sequence(input, lengths, enforce_sorted=False)
        output, last = layer(input, state if count == 2 else state[0])
        return [output[0] if lengths else output, *(last if count == 2 else [last])]

    def sample(steps, batch, features, hidden):
        batch = () if batch is None else (batch,)
        leading = (*batch, steps) if settings.get("batch_first") else (steps, *batch)
        state = [(stacked, *batch, size) for size in (settings.get("proj_size") or hidden, hidden)[:count]]
        return (*leading, features), *state, *shapes(kind, features, hidden, **settings)

    backends = op and {op: "native", f"{op}_backward": "native"}
    return Row(name, function, [sample(*each) for each in sizes], backends=backends)


def cell_row(name, kind, op, **settings):
    count = 1 + (kind == "LSTM")

    def function(T, input, *rest):
        cell = getattr(T.nn, f"{kind}Cell")(input.shape[-1], rest[0].shape[-1], **settings)
        return with_weights(cell, rest[count:])(input, rest[:2] if count == 2 else rest[0])

    samples = [
        ((*batch, 3), *[(*batch, 19)] * count, *shapes(kind, 3, 19, **settings)) for batch in ((4,), (), (0,))
    ]
    return Row(name, function, samples, backends={op: "native", f"{op}_backward": "native"})


SIZES = [(4, 7, 3, 19), (1, 1, 1, 1), (3, None, 2, 33), (2, 0, 3, 4)]
ROWS = [layer_row("lstm_projected", "LSTM", SIZES[::2], num_layers=2, bidirectional=True, proj_size=5)]
ROWS += [layer_row("lstm_projected_packed", "LSTM", [(3, 3, 2, 4)], None, [1, 3, 2], proj_size=3, bias=False)]
for op, kind, own in [
    ("rnn_tanh", "RNN", {}),
    ("rnn_relu", "RNN", {"nonlinearity": "relu"}),
    ("gru", "GRU", {}),
    ("lstm", "LSTM", {}),
]:
    deep = {"num_layers": 2, "bidirectional": True, **own}
    ROWS += [
        layer_row(op, kind, SIZES, op, **own),
        layer_row(f"{op}_deep", kind, SIZES[:1], op, batch_first=True, bias=False, **deep),
        layer_row(f"{op}_packed", kind, [(5, 4, 3, 9)], op, [2, 5, 1, 4], **deep),
        cell_row(f"{op}_cell", kind, op, **own),
    ]


def repadded(T, input, batch_first, **keywords):
    rnn = T.nn.utils.rnn
    packed = rnn.pack_padded_sequence(input, T.tensor([2, 4, 1, 3]), batch_first, enforce_sorted=False)
    return [*packed, *rnn.pad_packed_sequence(packed, not batch_first, **keywords)]


def unpadded(T, input):
    return T.nn.utils.rnn.unpad_sequence(input.clone(), T.tensor([2, 0, 4]))


def unpacked(T, *sequences):
    packed = T.nn.utils.rnn.pack_sequence(sequences, enforce_sorted=False)
    return [*packed, *T.nn.utils.rnn.unpack_sequence(packed)]


RAGGED = [((2, 3), (5, 3), (1, 3)), ((1,), (4,))]
TYPES = ("float32", "float64", "int64")
ROWS += [
    Row("pack_padded", lambda T, x: repadded(T, x, False), [((5, 4, 3),), ((4, 4),)], TYPES),
    Row(
        "pack_padded_batch_first",
        lambda T, x: repadded(T, x, True, padding_value=7, total_length=6),
        [((4, 5, 3, 2),)],
    ),
    Row("pack_sorted", lambda T, x: T.nn.utils.rnn.pack_padded_sequence(x, [3, 3, 1])[:2], [((4, 3, 2),)]),
    Row("pack_sequence", unpacked, RAGGED, TYPES),
    Row("pad_sequence", lambda T, *xs: T.nn.utils.rnn.pad_sequence(xs), [*RAGGED, ((0, 2), (3, 2))], TYPES),
    Row(
        "pad_sequence_left", lambda T, *xs: T.nn.utils.rnn.pad_sequence(xs, True, -1.0, "left"), RAGGED, TYPES
    ),
    Row("unpad_sequence", unpadded, [((4, 3, 2),)], TYPES),
]
