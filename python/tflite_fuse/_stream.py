"""Verifies a streaming file: feeds it a signal hop by hop, and runs the source on the whole."""

import copy
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from ._file import Arrays, entries
from ._runners import Call, Input, LiteModel, Runner, Schedule, SourceModel
from ._types import Stream, StreamedInput
from ._verification import VerificationError

_ENTRY = b"tflite_fuse.stream.v1"
# The hops of each seeded part of a sequence, beyond its delay.
_CALLS = 8
# The source runs on at most so many windows.
_WINDOWS = 32


def schedule_of(file: LiteModel) -> Schedule:
    for entry in entries(file.model, "Metadata"):
        if entry.Name() == _ENTRY:
            text = file.model.Buffers(entry.Buffer()).DataAsNumpy().tobytes()
            return Streaming(file, json.loads(text))
    return Schedule(file)


def _frames(x: np.ndarray, axis: int, start: int, end: int) -> np.ndarray:
    return np.ascontiguousarray(x.swapaxes(0, axis)[start:end].swapaxes(0, axis))


def _picked(count: int) -> list[int]:
    return sorted({int(at) for at in np.linspace(0, count - 1, _WINDOWS)})


class Streaming(Schedule):
    """Lays the calls of the source end to end, and cuts that signal into hops."""

    def __init__(self, file: LiteModel, stream: Stream) -> None:
        super().__init__(file)
        self._stream, self._is_window = stream, "window" in stream["inputs"][0]
        self._states = {state["input"]: state["output"] for state in stream["states"]}
        own = next(x for key, x in file.signatures.items() if key != stream.get("reset"))
        inputs = {name: x for name, x in own.inputs.items() if name not in self._states}
        outputs = {name: y for name, y in own.outputs.items() if name not in self._states.values()}
        self._key, self.interface = own.key, copy.copy(file)
        self.interface.signatures = {own.key: replace(own, inputs=inputs, outputs=outputs)}

    def inputs(self, declared: bool, for_data: bool) -> dict[str, dict[str, Input]]:
        inputs = self.interface.inputs(declared)
        late = max((-(-y["delay"] // y["frames"]) for y in self._stream["outputs"]), default=0)
        for x in self._stream["inputs"]:
            length = x.get("window", x["hop"] * (late + _CALLS))
            inputs[self._key][x["name"]].shape[x["axis"]] = -1 if for_data else length
        return inputs

    def arranged(self, calls: Sequence[Call]) -> list[Call]:
        streamed = self._stream["inputs"]
        signal = {x["name"]: _joined(x, calls) for x in streamed}
        count = min(signal[x["name"]].shape[x["axis"]] // x["hop"] for x in streamed)
        if not count:
            raise VerificationError("the signal is shorter than a hop")

        def hop(x: StreamedInput, at: int) -> np.ndarray:
            return _frames(signal[x["name"]], x["axis"], at * x["hop"], (at + 1) * x["hop"])

        return [
            (self._key, calls[0][1] | {x["name"]: hop(x, at) for x in streamed})
            for at in range(count)
        ]

    def expected(self, source: SourceModel, calls: Sequence[Call]) -> list[Arrays]:
        def so_far(x: StreamedInput, end: int) -> np.ndarray:
            signal = _joined(x, calls[:end])
            if not self._is_window:
                return signal
            border = [(x["window"] * (axis == x["axis"]), 0) for axis in range(signal.ndim)]
            padded = np.pad(signal, border)
            return _frames(padded, x["axis"], -x["window"], padded.shape[x["axis"]])

        ends = [at + 1 for at in _picked(len(calls))] if self._is_window else [len(calls)]
        feeds = ({x["name"]: so_far(x, end) for x in self._stream["inputs"]} for end in ends)
        results = [source.run(self._key, calls[0][1] | feed) for feed in feeds]
        for y in self._stream["outputs"]:
            # The source's last frames may depend on where the signal ends.
            known = len(calls) * 3 // 4 * y["frames"] - y["delay"]
            if known < 1:
                raise VerificationError("the signal is too short for the delay")
            results[0][y["name"]] = _frames(results[0][y["name"]], y["axis"], 0, known)
        return results

    def results(
        self, runner: Runner, calls: Sequence[Call], expected: Sequence[Arrays]
    ) -> list[Arrays | str]:
        declared, outputs = self._file.inputs(True)[self._key], list[Arrays]()
        zeros = {
            name: np.zeros(declared[name].shape, declared[name].dtype) for name in self._states
        }

        def with_state() -> Iterator[Call]:
            for key, feed in calls:
                state = {x: outputs[-1][y] for x, y in self._states.items()} if outputs else zeros
                yield key, feed | state

        for result in self._file.results(runner, with_state()):
            if isinstance(result, str):
                return [result]
            outputs.append(result)
        names = self.interface.signatures[self._key].outputs
        if self._is_window:
            return [{name: outputs[at][name] for name in names} for at in _picked(len(calls))]
        whole = {name: outputs[-1][name] for name in names}
        for y in self._stream["outputs"]:
            name, axis, delay = y["name"], y["axis"], y["delay"]
            frames = np.concatenate([one[name] for one in outputs], axis)
            whole[name] = _frames(frames, axis, delay, delay + expected[0][name].shape[axis])
        return [whole]


def _joined(x: StreamedInput, calls: Sequence[Call]) -> np.ndarray:
    return np.concatenate([feed[x["name"]] for _, feed in calls], x["axis"])
