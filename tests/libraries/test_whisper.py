"""openai-whisper's model learns a sentence, and its decoder says it again."""

import numpy as np
import torch
import whisper

from tests.libraries.sweep.openai_whisper import features, sound, tiny


def test_the_spectrogram_is_the_one_that_numpy_computes():
    padded = np.pad(sound().double().numpy(), 200, "reflect")
    frames = np.lib.stride_tricks.sliding_window_view(padded, 400)[:-1:160] * np.hanning(401)[:-1]
    levels = np.log10(whisper.audio.mel_filters("cpu", 80).numpy() @ np.abs(np.fft.rfft(frames)).T ** 2)
    expected = (np.maximum(levels, levels.max() - 8) + 4) / 4
    np.testing.assert_allclose(whisper.log_mel_spectrogram(sound()), expected, atol=1e-3)


def test_it_learns_a_sentence():
    model, mel, tokenizer = tiny(), features(), whisper.tokenizer.get_tokenizer(True, language="en")
    start = tokenizer.sot_sequence_including_notimestamps
    tokens = torch.tensor([*start, *tokenizer.encode(" a rising tone"), tokenizer.eot])
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(30):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(mel[None], tokens[None, :-1])[0], tokens[1:]).backward()
        optimizer.step()
    for beams in None, 2:
        options = whisper.DecodingOptions(language="en", without_timestamps=True, fp16=False, beam_size=beams)
        assert model.decode(mel, options).text == "a rising tone"
