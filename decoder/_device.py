"""All that we ask of an accelerator: copies, clocks, graphs and room. Imported only when one is used."""

import gc
import importlib.util
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from time import perf_counter
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from decoder._errors import InputError
from decoder.models.config import cause
from decoder.models.footprint import size_text

Work = Callable[[], object]


class Stopwatch:
    """Times what is queued on a device from now until the last `stop` or `fetch`, and nothing queued before."""

    def __init__(self, device: "Device") -> None:
        self._device = device
        device.synchronize()
        self._started = self._stopped = perf_counter()

    def stop(self) -> None:
        self._device.synchronize()
        self._stopped = perf_counter()

    def join(self) -> None:
        """Return once the device has reached the last `stop`."""

    def fetch(self, values: Tensor) -> NDArray[Any]:
        """Copy `values` to the host, and stop."""
        array = values.cpu().numpy()
        self.stop()
        return array

    @property
    def seconds(self) -> float:
        return self._stopped - self._started


class Device:
    """Any torch device. Only CUDA has more to offer."""

    captures_graphs = False
    uuid: str | None = None  # by which the driver knows it

    def __init__(self, place: torch.device) -> None:
        self.place, self.name = place, str(place)
        self.label = self.name  # the card's own name, where that is known
        self.why_no_triton: str | None = f"its kernels need a CUDA device, not {place.type}"

    def synchronize(self) -> None:
        if self.place.type != "cpu":
            torch.accelerator.synchronize(self.place)

    def stopwatch(self) -> Stopwatch:
        return Stopwatch(self)

    def staging(self, *shape: int, dtype: torch.dtype) -> Tensor:
        """Zeros on the host, from which a queued copy can read."""
        return torch.zeros(shape, dtype=dtype)

    def send(self, array: NDArray[Any]) -> Tensor:
        """A copy on the device. It doesn't wait for what is queued there."""
        return torch.tensor(array, device=self.place)

    def current(self) -> AbstractContextManager[object]:
        """Within this, Triton launches on this device."""
        return nullcontext()

    def ahead_of_the_queue(self) -> AbstractContextManager[object]:
        """Within this, work doesn't wait for what is queued."""
        return nullcontext()

    def capture(self, works: Sequence[Work]) -> list[Work]:
        """Each of `works` as a graph, which repeats its launches on the same addresses with no Python between."""
        raise NotImplementedError

    def free_bytes(self) -> int | None:
        return None

    def shared_memory_bytes(self) -> int:
        """The most that one program of a kernel may use."""
        raise NotImplementedError

    def no_room(self, what: str, size_bytes: int | None, remedy: str) -> InputError:
        size, free = "" if size_bytes is None else f" ({size_text(size_bytes)})", self.free_bytes()
        room = "" if free is None else f", which has {size_text(free)} free"
        return InputError(f"there is no room for {what}{size} on {self.label}{room}: {remedy}")

    @contextmanager
    def room_for(self, what: str, size_bytes: int | None, remedy: str) -> Iterator[None]:
        """Turns running out of memory into an error that gives the sizes."""
        try:
            yield
        except torch.OutOfMemoryError as error:
            raise self.no_room(what, size_bytes, remedy) from error


class _EventStopwatch(Stopwatch):
    """On the card's own clock, so that starting and stopping it wait for nothing."""

    def __init__(self, stream: torch.cuda.Stream) -> None:
        self._stream = stream
        self._start, self._end = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        self._start.record(stream)

    def stop(self) -> None:
        self._end.record(self._stream)

    def join(self) -> None:
        self._end.synchronize()

    def fetch(self, values: Tensor) -> NDArray[Any]:
        pinned = torch.empty(values.shape, dtype=values.dtype, pin_memory=True)  # torch reuses these
        array = pinned.copy_(values, non_blocking=True).numpy()
        self.stop()
        self.join()
        return array

    @property
    def seconds(self) -> float:
        self.join()
        return float(self._start.elapsed_time(self._end)) / 1e3


@contextmanager
def _no_collection() -> Iterator[None]:
    """Freeing another graph, or pinned memory, would spoil a capture."""
    collects = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if collects:
            gc.enable()


@contextmanager
def _no_reading_back() -> Iterator[None]:
    """A read from the card then raises before CUDA sees it, which leaves the capture fit to be ended."""
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(mode)


def _shared_memory_bytes(place: torch.device) -> int:
    import triton

    return int(triton.runtime.driver.active.utils.get_device_properties(place.index)["max_shared_mem"])


def _why_no_triton(place: torch.device) -> str | None:
    if torch.version.hip:
        return "its kernels are for NVIDIA's cards"
    if (capability := torch.cuda.get_device_capability(place)) < (8, 0):
        return "its kernels need compute capability 8.0 or later, and this card has {}.{}".format(*capability)
    if not importlib.util.find_spec("triton"):
        return "its kernels need the triton package"
    try:
        _shared_memory_bytes(place)
    except Exception as error:  # it builds a module first, with whatever C compiler and headers it finds
        return f"Triton can't start ({cause(error)[:200]})"
    return None


class CudaDevice(Device):
    captures_graphs = True

    def __init__(self, place: torch.device) -> None:
        super().__init__(place)
        self.label, self.why_no_triton = torch.cuda.get_device_name(place), _why_no_triton(place)
        self.uuid = f"GPU-{torch.cuda.get_device_properties(place).uuid}"
        self._urgent = torch.cuda.Stream(place, priority=-1)  # type: ignore[no-untyped-call]
        self._capturing = torch.cuda.Stream(place)  # type: ignore[no-untyped-call]

    def stopwatch(self) -> Stopwatch:
        return _EventStopwatch(torch.cuda.current_stream(self.place))

    def staging(self, *shape: int, dtype: torch.dtype) -> Tensor:
        return torch.zeros(shape, dtype=dtype, pin_memory=True)

    def send(self, array: NDArray[Any]) -> Tensor:
        return torch.from_numpy(array).pin_memory().to(self.place, non_blocking=True)

    def current(self) -> AbstractContextManager[object]:
        return torch.cuda.device(self.place)

    def ahead_of_the_queue(self) -> AbstractContextManager[object]:
        return torch.cuda.stream(self._urgent)

    def _captured(self, work: Work, pool: Any) -> torch.cuda.CUDAGraph:
        self.synchronize()
        with torch.cuda.stream(self._capturing), torch.inference_mode():
            work()  # nothing may compile during a capture
        self.synchronize()
        graph = torch.cuda.CUDAGraph()
        capturing = torch.cuda.graph(graph, pool, self._capturing, capture_error_mode="thread_local")
        # cuBLAS's workspace must be the graph's own, since freeing any other graph of this stream frees a shared one.
        torch._C._cuda_clearCublasWorkspaces()
        try:
            # A capture sets up the random generator's state, which later replays change outside inference mode.
            with _no_collection(), torch.inference_mode(False), capturing, torch.inference_mode(), _no_reading_back():
                work()
        finally:
            torch._C._cuda_clearCublasWorkspaces()
        return graph

    def capture(self, works: Sequence[Work]) -> list[Work]:
        graphs: list[torch.cuda.CUDAGraph] = []
        # The outer stream is put back even if a capture fails, which torch's own context doesn't see to.
        with self.current(), torch.cuda.stream(torch.cuda.current_stream(self.place)):
            for work in works:
                graphs.append(self._captured(work, graphs[0].pool() if graphs else None))
        return [graph.replay for graph in graphs]

    def free_bytes(self) -> int:
        unused_by_torch = torch.cuda.memory_reserved(self.place) - torch.cuda.memory_allocated(self.place)
        return torch.cuda.mem_get_info(self.place)[0] + unused_by_torch

    def shared_memory_bytes(self) -> int:
        return _shared_memory_bytes(self.place)


@cache
def _device_at(place: torch.device) -> Device:
    return CudaDevice(place) if place.type == "cuda" else Device(place)


def open_device(name: str) -> Device:
    try:
        probe = torch.zeros(1, device=name)
        probe.cpu()
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"device {name!r} can't be used here ({cause}): try 'cpu'") from error
    return _device_at(probe.device)
