from tests.op_table import ALL, Row

CUBE = [((4, 1, 6),)]
ODD = [*CUBE, ((0, 1, 2),)]
ANY = [*ODD, ((),), ((131, 1, 257),)]
CASTS = ("bool", "char", "short", "int", "long", "half", "float", "double")


def views(T, x):
    x = x.contiguous()
    return x.view(-1), x.view(2, 2, 3, 2), x.view_as(x.new_empty(6, 4)), x.transpose(0, 2).view(2, 3, 4)


def changed_in_place(T, x):
    return x.clone().squeeze_(1).t_().unsqueeze_(0).transpose_(0, 2)


def strided_windows(T, x):
    x = x.contiguous()
    return x.as_strided((3, 2), (1, 4), 2), x.as_strided((4, 3), (2, 1)), x.as_strided((2, 2), (0, 1), 5)


def memory_formats(T, x):
    last = x.contiguous(memory_format=T.channels_last)
    return last, last.contiguous(), last.clone(), x.to(memory_format=T.channels_last).flatten(1)


def reinterpreted(T, x):
    x = x.contiguous()
    return x.view(T.uint8), x.view(T.int8).view(x.dtype)


ROWS = [
    Row("view", views, CUBE, ALL),
    Row("view_dtype", reinterpreted, CUBE, ALL, order=0),
    Row(
        "reshape", lambda T, x: (x.reshape(-1), T.reshape(x, (1, x.numel())), x.reshape_as(x.flatten())), ANY
    ),
    Row("flatten", lambda T, x: (x.flatten(), x.flatten(1), T.flatten(x, 0, -2)), ODD),
    Row("unflatten", lambda T, x: x.unflatten(-1, (2, -1)), ODD),
    Row("permute", lambda T, x: (x.permute(2, 0, 1), T.permute(x, (-1, 1, 0)).reshape(-1)), ODD),
    Row("transpose", lambda T, x: (x.transpose(0, -1), T.swapaxes(x, 0, 0)), ANY),
    Row("t", lambda T, x: (x.t(), x.T, x.mT), [((2, 3),), ((0, 1),)]),
    Row("squeeze", lambda T, x: (x.squeeze(), x.squeeze(0), T.squeeze(x, (0, 1)), x.squeeze(dim=-2)), ODD),
    Row("unsqueeze", lambda T, x: (x.unsqueeze(0), T.unsqueeze(x, -1)), ANY),
    Row("expand", lambda T, x: (x.expand(2, -1, 3, -1), x.expand(-1, 0, -1), x.expand_as(x)), ODD),
    Row("as_strided", strided_windows, CUBE),
    Row("metadata_in_place", changed_in_place, ODD),
    Row("clone", lambda T, x: (x.clone(), x.contiguous(), x.detach(), x.data, x.cpu()), ANY, ALL),
    Row("memory_formats", memory_formats, [((2, 3, 4, 5),), ((3, 17, 19, 23),)], ALL),
    Row("casts", lambda T, x: [getattr(x, name)() for name in CASTS], ANY, ALL, order=0, special=False),
    Row(
        "to",
        lambda T, x: (x.to(T.float32), x.type(T.float64), x.type_as(x.new_ones(1).double())),
        ODD,
        order=1,
    ),
    Row(
        "copy_", lambda T, y, x: x.clone().copy_(y), [((4,), (3, 4)), ((), (3,)), ((131, 1), (131, 257))], ALL
    ),
    Row("zero_", lambda T, x: x.clone().zero_(), ANY, ALL),
]
