"""A GPU for machines that have none: Triton's interpreter on CPU tensors, with graphs that are recorded launches.

As on a card, a replay runs no Python, so a number that was baked in at capture stays as it was.
"""

import contextlib

import numpy as np
import torch
import triton
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves
from triton.runtime import interpreter

from decoder import _device
from decoder._device import Device
from decoder.models.native.cuda import tiles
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
        self.label, self.why_no_triton = "a simulated GPU", None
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
    patch.setitem(tiles.TILES, "head", tuple(tile._replace(columns=128) for tile in tiles.TILES["head"]))
    return gpu
