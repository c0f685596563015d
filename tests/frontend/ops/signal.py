"""Complex numbers and Fourier transforms."""

import numpy as np
import tensorflow as tf

from harness import complexes, floats
from sweep import row

raw = tf.raw_ops
signal = tf.signal


def parts(z):
    return [tf.math.real(z), tf.math.imag(z), tf.abs(z), tf.math.angle(z), tf.math.conj(z)]


def round_trip(x):
    spectrum = signal.stft(x, 20, 5, fft_length=24)
    window = signal.inverse_stft_window_fn(5)
    return signal.inverse_stft(spectrum * 0.5j, 20, 5, fft_length=24, window_fn=window)


def mfccs(x):
    mel = tf.abs(signal.stft(x, 64, 32)) @ signal.linear_to_mel_weight_matrix(10, 33, 8000)
    return signal.mfccs_from_log_mel_spectrograms(tf.math.log(mel + 1e-3))


ROWS = [
    row("Real Imag ComplexAbs Angle Conj", parts, complexes(2, 3)),
    row("Real Imag ComplexAbs Angle Conj", parts, complexes()),
    row("Angle ComplexAbs", parts, np.complex64([0, -1, 1j, 1e30 - 1e30j])),
    row("Complex", tf.complex, floats(2, 1), floats(3), folds=True),
    row(
        "Complex",
        tf.complex,
        floats(2),
        floats(2),
        shapes=[[None], [None]],
        more=[(floats(1), floats(4)), (floats(3), floats(1))],
    ),
    row(
        "Complex Imag",
        lambda x, y: tf.math.imag(tf.complex(x, y)),
        floats(2),
        floats(2),
        operators={"RESHAPE": 1},
    ),
    row(
        "AddV2 Sub Mul RealDiv Equal NotEqual",
        lambda x, y: [x + y, x - y, x * y, x / y, tf.equal(x, x[0]), tf.not_equal(x, x[0])],
        complexes(2, 3),
        complexes(3),
        folds=True,
    ),
    row("RealDiv", tf.divide, np.complex64([1e-10j, 1 + 1j]), np.complex64([1e-10, 1e10j])),
    row(
        "Neg Exp Square Log Sqrt Sign Reciprocal",
        lambda z: [
            -z,
            tf.exp(z),
            tf.square(z),
            tf.math.log(z),
            tf.sqrt(z),
            raw.Sign(x=z),
            raw.Reciprocal(x=z),
        ],
        complexes(2, 5),
    ),
    row("Tanh", tf.tanh, complexes(2), refused="complex64"),
    *(row("RFFT", signal.rfft, floats(2, n)) for n in (1, 2, 7, 12, 64, 513, 600)),
    row("RFFT", lambda x: [signal.rfft(x, [n]) for n in (4, 5, 12, 16)], floats(9)),
    row(
        "RFFT",
        lambda x: [signal.rfft(x, [n]) for n in (6, 8)],
        floats(2, 3, 7),
        shapes=[[None, 3, None]],
        more=[floats(1, 3, 12), floats(4, 3, 2)],
    ),
    row("RFFT", signal.rfft, floats(8), shapes=[[None]], refused="fft_length"),
    row("RFFT", signal.rfft, floats(8, dtype="float64"), refused="float64"),
    row("IRFFT", lambda z: [signal.irfft(z, [n]) for n in (1, 2, 7, 8, 10, 16)], complexes(2, 5)),
    row("IRFFT", signal.irfft, complexes(301)),
    *(
        row("FFT IFFT", lambda z: [signal.fft(z), signal.ifft(z)], complexes(2, n))
        for n in (1, 5, 16, 515)
    ),
    row("FFT", signal.fft, complexes(4), shapes=[[None]], refused="fixed"),
    row(
        "FFT2D IFFT2D FFT3D IFFT3D",
        lambda z: [signal.fft2d(z), signal.ifft2d(z), signal.fft3d(z), signal.ifft3d(z)],
        complexes(2, 3, 4, 5),
        shapes=[[None, 3, 4, 5]],
        more=[complexes(1, 3, 4, 5)],
    ),
    row(
        "RFFT2D RFFT3D",
        lambda x: [
            *(signal.rfft2d(x, lengths) for lengths in ([4, 8], [2, 2], [1, 4], [3, 6], [4, 1])),
            signal.rfft3d(x),
        ],
        floats(2, 4, 7),
    ),
    row(
        "IRFFT2D IRFFT3D",
        lambda z: [signal.irfft2d(z), signal.irfft2d(z, [3, 5]), signal.irfft3d(z)],
        complexes(2, 4, 3),
    ),
    row("RFFT IRFFT", round_trip, floats(2, 60), shapes=[[None, None]], more=[floats(1, 83)]),
    row("RFFT", mfccs, floats(1, 200), shapes=[[1, None]], more=[floats(1, 130)]),
    row("RFFT IRFFT", lambda x: [signal.dct(x, kind) for kind in (1, 2, 3, 4)], floats(2, 6)),
]
