"""OpenAI's speech recogniser in a tiny configuration: features, training, decoding and word timing."""

import torch
import whisper
from whisper.timing import find_alignment

from tests.libraries.sweep import case, noise, same_weights


def tiny():
    dimensions = whisper.ModelDimensions(80, 1500, 32, 2, 2, 51865, 24, 32, 2, 2)
    return same_weights(whisper.Whisper(dimensions))


def sound(seconds=2):
    times = torch.arange(16000 * seconds) / 16000
    return (times * (900 + 700 * times)).sin() / 2 + noise(len(times)) / 20


def features():
    return whisper.log_mel_spectrogram(whisper.pad_or_trim(sound()))


@case
def spectrogram():
    return features()


@case
def training():
    model, tokens = tiny(), torch.tensor([[50258, 7, 300, 41], [50258, 9, 12, 50257]])
    scores = model(torch.stack([features(), features().flip(-1)]), tokens)
    torch.nn.functional.cross_entropy(scores[:, :-1].transpose(1, 2), tokens[:, 1:]).backward()
    gradients = {name: each.grad for name, each in model.named_parameters()}
    return scores[..., ::97], gradients, list(model.state_dict()), model.alignment_heads.to_dense()


@case(over=["greedy", "beam"])
def decoding(search):
    options = whisper.DecodingOptions(fp16=False, sample_len=8, beam_size=3 if search == "beam" else None)
    result = tiny().decode(features(), options)
    return result.language, result.tokens, result.text, result.avg_logprob, result.no_speech_prob


@case
def word_timing():
    tokenizer = whisper.tokenizer.get_tokenizer(True, language="en", task="transcribe")
    words = find_alignment(tiny(), tokenizer, tokenizer.encode(" one two three"), features(), 200)
    return [(each.word, each.start, each.end, each.probability) for each in words]


@case
def transcription():
    result = tiny().transcribe(sound().numpy(), fp16=False, temperature=0.0, sample_len=6, language="en")
    return result["text"], [(each["start"], each["end"], each["tokens"]) for each in result["segments"]]
