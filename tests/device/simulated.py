"""A GPU for machines that have none: Triton's interpreter on CPU tensors, with graphs that are recorded launches.

As on a card, a replay runs no Python, so a number that was baked in at capture stays as it was.
"""

import contextlib
import dataclasses

import numpy as np
import torch
import triton
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves
from triton.runtime import interpreter

from decoder import _device
from decoder._device import Device
from decoder.models.native.cuda import attention, tiles
from decoder.sampling.fused.cuda import common

_READS_BACK = ("item", "_local_scalar_dense", "is_nonzero", "nonzero", "nonzero_numpy", "equal", "masked_select")
_RUN = interpreter.InterpretedFunction.run


def _interpreted(kernel, arguments, options):
    with _disable_current_modes(), np.errstate(all="ignore"):
        _RUN(kernel, *arguments, **options)


def _again(operation, arguments, options, recorded):
    """Its results go where they went at capture."""
    for old, new in zip(tree_leaves(recorded), tree_leaves(operation(*arguments, **options)), strict=True):
        if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
            old.copy_(new)


class _Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.launches = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if operation.overloadpacket.__name__ in _READS_BACK:
            raise RuntimeError(f"called a synchronizing operation, {operation}")
        result = operation(*arguments, **options or {})
        self.launches.append((_again, operation, arguments, options or {}, result))
        return result


class _InOrder(TorchDispatchMode):
    def __init__(self, device):
        super().__init__()
        self._device = device

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        if not (operation.is_view or "empty" in str(operation) or self._device.is_ahead):
            self._device.synchronize()
        return operation(*arguments, **options or {})


class SimulatedGpu(Device):
    captures_graphs = True

    def __init__(self):
        super().__init__(torch.device("cpu"))
        self.name, self.label, self.why_no_triton = "cuda", "a simulated GPU", None
        self.replays, self.is_ahead = 0, False
        self._recorder, self._queue, self._is_late = None, [], False

    def launch(self, kernel, *arguments, **options):
        if self._recorder:
            self._recorder.launches.append((_interpreted, kernel, arguments, options))
        else:
            self.synchronize()
            _interpreted(kernel, arguments, options)

    def shared_memory_bytes(self):
        return 2**40

    def capture(self, works):
        graphs = []
        for work in works:
            try:
                with _Recorder() as self._recorder:
                    work()
                graphs.append(lambda launches=self._recorder.launches: self._replay(launches))
            finally:
                self._recorder = None
        return graphs

    def _replay(self, launches):
        self.replays += 1
        self._queue += launches
        if not self._is_late:
            self.synchronize()

    def synchronize(self):
        queue, self._queue = self._queue, []
        with _disable_current_modes(), torch.inference_mode():
            for function, *arguments in queue:
                function(*arguments)

    def stopwatch(self):
        return _LateStopwatch(self) if self._is_late else super().stopwatch()

    @contextlib.contextmanager
    def ahead_of_the_queue(self):
        self.is_ahead = True
        try:
            yield
        finally:
            self.is_ahead = False

    @contextlib.contextmanager
    def running_late(self):
        """A graph runs only once something depends on it, which is the latest that a card could leave it."""
        self._is_late = True
        try:
            with _InOrder(self):
                yield
        finally:
            self._is_late = False
            self.synchronize()


class _LateStopwatch:
    def __init__(self, device):
        self.join = device.synchronize

    def stop(self):
        pass

    def fetch(self, values):
        return values.clone().numpy()

    @property
    def seconds(self):
        self.join()
        return 1e-3


def _convert(values, source, target, rounding):
    """Between float32 and bfloat16, which the interpreter holds as bits, and would round toward zero."""
    if target.is_bf16():
        return torch.tensor(values).bfloat16().view(torch.int16).numpy()
    assert source.is_bf16()
    return values.astype(np.uint32) << 16


def _dot(builder, left, right, total, *_):
    """As tensor cores sum: 16 terms at a time into float32, however many rows or columns there are."""
    left, right = (
        (_convert(each.data, each.dtype, total.dtype, None).view(np.float32) if each.dtype.is_bf16() else each.data)
        for each in (left, right)
    )
    sums = total.data
    for first in range(0, len(right), 16):
        terms = slice(first, first + 16)
        sums = (sums + left[:, terms].astype(np.float64) @ right[terms].astype(np.float64)).astype(np.float32)
    return interpreter.TensorHandle(sums, total.dtype.scalar)


def _patched_once(patch_language=interpreter._patch_lang):
    patch_language(triton.language.standard.max.fn)
    patch_language(common.summarise.fn)
    return lambda kernel: interpreter._LangPatchScope()


def install(patch):
    """Makes it the device "cuda". The interpreter's time goes by the program, so it gets few and large ones."""
    gpu, real = SimulatedGpu(), _device.open_device
    patch.setattr(_device, "open_device", lambda name: gpu if name == "cuda" else real(name))
    patch.setattr(interpreter.InterpretedFunction, "run", lambda *given, **options: gpu.launch(*given, **options))
    # It patches triton.language again at each call of a helper, which is most of its time. Once is enough.
    patch.setattr(interpreter, "_patch_lang", _patched_once())
    unchecked = dataclasses.replace(interpreter.interpreter_builder.options, sanitize_overflow=False)
    patch.setattr(interpreter.interpreter_builder, "options", unchecked)
    patch.setattr(interpreter.InterpreterBuilder, "create_dot", _dot)
    patch.setattr(interpreter, "_convert_float", _convert)
    # So that a few dozen tokens take attention round its loop several times.
    patch.setattr(attention.SPAN, "value", 16)
    patch.setattr(attention.SPLITS, "value", 2)
    patch.setattr(torch.cuda, "is_current_stream_capturing", lambda: gpu._recorder is not None)
    patch.setitem(tiles.TILES, "head", tuple(tile._replace(columns=128) for tile in tiles.TILES["head"]))
    return gpu
