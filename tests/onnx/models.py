"""Small models of the usual kinds, each with its inputs at any batch size and length."""

import math

import eagerflow as ef
from eagerflow import nn
from eagerflow.nn import functional as F

WIDTH, HEADS, WORDS = 16, 4, 50


class Block(nn.Module):
    def __init__(self, before, after, stride):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU(inplace=True),
            nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after),
        )  # fmt: skip
        self.skip = nn.Identity() if before == after else nn.Conv2d(before, after, 1, stride)

    def forward(self, x):
        out = self.body(x)
        out += self.skip(x)
        return out.relu_()


class ResNet(nn.Module):
    axes = ({0: "batch", 2: "height"},)

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 4, 7, 2, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
        )
        self.blocks, self.head = nn.Sequential(Block(4, 4, 1), Block(4, 8, 2)), nn.Linear(8, 5)

    def forward(self, image):
        x = F.adaptive_avg_pool2d(self.blocks(self.stem(image)), 1)
        return self.head(x.view(len(x), -1))

    @staticmethod
    def inputs(batch, length):
        return (ef.randn(batch, 3, 4 * length + 1, 20),)


class ViT(nn.Module):
    axes = ({0: "batch"},)

    def __init__(self):
        super().__init__()
        self.patches, self.head = nn.Conv2d(3, WIDTH, 4, 4), nn.Linear(WIDTH, 5)
        self.token, self.positions = nn.Parameter(ef.randn(1, 1, WIDTH)), nn.Parameter(ef.randn(5, WIDTH))
        self.layer = nn.TransformerEncoderLayer(
            WIDTH, HEADS, 32, 0.0, "gelu", batch_first=True, norm_first=True
        )

    def forward(self, image):
        x = self.patches(image).flatten(2).transpose(1, 2)
        x = ef.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.positions
        return self.head(self.layer(x)[:, 0])

    @staticmethod
    def inputs(batch, length):
        return (ef.randn(batch, 3, 8, 8),)


class Bert(nn.Module):
    axes = ({0: "batch", 1: "length"},) * 2

    def __init__(self):
        super().__init__()
        self.words, self.positions = nn.Embedding(WORDS, WIDTH), nn.Embedding(64, WIDTH)
        self.register_buffer("places", ef.arange(64)[None], persistent=False)
        self.qkv, self.out, self.norm = (
            nn.Linear(WIDTH, 3 * WIDTH),
            nn.Linear(WIDTH, WIDTH),
            nn.LayerNorm(WIDTH),
        )

    def forward(self, ids, mask):
        x = self.words(ids) + self.positions(self.places[:, : ids.size(1)])
        q, k, v = (each.view(*x.size()[:-1], HEADS, -1).transpose(1, 2) for each in self.qkv(x).chunk(3, -1))
        hidden = (1.0 - mask[:, None, None].to(x.dtype)) * ef.finfo(x.dtype).min
        weights = (q @ k.mT / math.sqrt(q.size(-1)) + hidden).softmax(-1)
        x = self.norm(x + F.gelu(self.out((weights @ v).transpose(1, 2).contiguous().view(x.shape))))
        return x, x.sum(1) / x.shape[1]

    @staticmethod
    def inputs(batch, length):
        return ef.randint(WORDS, (batch, length)), (ef.arange(length) <= ef.arange(batch)[:, None] + 1).long()


class Llama(nn.Module):
    """Some tokens, after those whose keys and values are given."""

    axes = ({0: "batch", 1: "length"}, {0: "batch", 2: "past"}, {0: "batch", 2: "past"})

    def __init__(self):
        super().__init__()
        self.words, self.norm, self.head = (
            nn.Embedding(WORDS, WIDTH),
            nn.RMSNorm(WIDTH),
            nn.Linear(WIDTH, WORDS),
        )
        self.q, self.k, self.v = (nn.Linear(WIDTH, each, bias=False) for each in (WIDTH, 8, 8))
        self.gate, self.up = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)
        self.register_buffer("rates", ef.tensor([1.0, 0.01]))

    def forward(self, ids, keys, values):
        (batch, length), past = ids.shape, keys.shape[2]
        places = ef.arange(past, past + length)
        with ef.no_grad():
            angles = (places[:, None] * self.rates).repeat(1, 2)
        x = self.words(ids)
        q, k, v = (
            each(self.norm(x)).view(batch, length, -1, 4).transpose(1, 2) for each in (self.q, self.k, self.v)
        )
        q, k = (
            each * angles.cos()
            + ef.cat([-each[..., each.shape[-1] // 2 :], each[..., :2]], -1) * angles.sin()
            for each in (q, k)
        )
        keys, values = ef.cat([keys, k], 2), ef.cat([values, v], 2)
        visible = ef.arange(past + length) <= places[:, None]
        mixed = F.scaled_dot_product_attention(q, keys, values, visible, enable_gqa=True)
        x = x + mixed.transpose(1, 2).reshape(batch, length, -1)
        return self.head(x + F.silu(self.gate(x)) * self.up(x))[:, -1], keys, values

    @staticmethod
    def inputs(batch, length):
        return ef.randint(WORDS, (batch, length)), *ef.randn(2, batch, 2, 2 * length + 3, 4)


class Tagger(nn.Module):
    axes = ({0: "batch", 1: "length"},)

    def __init__(self):
        super().__init__()
        self.lstm, self.gru = (
            nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True),
            nn.GRU(8, 4, batch_first=True),
        )

    def forward(self, x):
        return self.gru(self.lstm(x)[0])

    @staticmethod
    def inputs(batch, length):
        return (ef.randn(batch, length, 3),)


class Translator(nn.Module):
    axes = ({0: "length", 1: "batch"}, {0: "written", 1: "batch"})

    def __init__(self):
        super().__init__()
        self.layers = nn.Transformer(WIDTH, HEADS, 1, 1, 32, 0.0)

    def forward(self, source, target):
        return self.layers(source, target, tgt_mask=self.layers.generate_square_subsequent_mask(len(target)))

    @staticmethod
    def inputs(batch, length):
        return ef.randn(length, batch, WIDTH), ef.randn(length + 2, batch, WIDTH)


class UNet(nn.Module):
    axes = ({0: "batch", 2: "height", 3: "width"},)

    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Conv2d(1, 2, 3, 2, 1), nn.ConvTranspose2d(2, 2, 2, 2)

    def forward(self, x):
        small = self.down(F.max_pool2d(x, 2, ceil_mode=True))
        up = self.up(small)
        rows, columns = x.shape[2] - up.shape[2], x.shape[3] - up.shape[3]
        padded = F.pad(up, [columns // 2, columns - columns // 2, rows // 2, rows - rows // 2])
        return padded + F.interpolate(small, x.shape[2:], mode="bilinear") + F.interpolate(small, x.shape[2:])

    @staticmethod
    def inputs(batch, length):
        return (ef.randn(batch, 1, 3 * length + 1, length + 11),)


MODELS = [ResNet, ViT, Bert, Llama, Tagger, Translator, UNet]


def built(kind):
    ef.manual_seed(0)
    model = kind()
    with ef.no_grad():
        model(*kind.inputs(4, 6))  # so that batch norms have statistics
    return model.eval()


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)
