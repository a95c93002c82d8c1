"""compile_for.py CAPABILITY SHARED_BYTES: compile every kernel for an absent card, and print each as JSON."""

import json
import re
import sys

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from decoder._device import Device
from decoder.models.native.architecture import Architecture
from decoder.models.native.cuda.network import Network, queue_keep
from decoder.models.native.cuda.weights import Linear, Weights
from decoder.models.native.layout import Layer
from decoder.sampling.fused.cuda.draw import queue_draws

capability, shared_bytes = map(int, sys.argv[1:3])
SIGNS = {"tensor cores": r"mma(_async)?\.sync", "pipelined loads": r"cp\.async", "a fast cosine": r"cos\.approx"}


class NoCard:
    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", capability, 32)


def compile_only(self, *arguments, warmup, run=JITFunction.run, **options):
    kernel = run(self, *arguments, warmup=True, **options)
    found = [name for name, sign in SIGNS.items() if re.search(sign, kernel.asm["ptx"])]
    print(json.dumps({"name": kernel.name, "shared": kernel.metadata.shared, "uses": found, "dtype": str(dtype)}))


def network(hidden, heads, kv_heads, head_size, pairs, has_extras):
    def linear(outputs, inputs):
        return Linear(torch.empty(outputs, inputs, dtype=dtype), torch.empty(outputs) if has_extras else None)

    sizes = 50_257 if has_extras else 4096, hidden, 1024, heads, kv_heads, head_size
    shape = Architecture(*sizes, 1e-5, (4096,), np.ones(pairs, np.float32), 1.0, True, False, has_extras, frozenset())
    gain, head_gain = torch.empty(hidden), torch.empty(head_size) if has_extras else None
    qkv, out = linear((heads + 2 * kv_heads) * head_size, hidden), linear(hidden, heads * head_size)
    layer = Layer(gain, qkv, head_gain, head_gain, out, gain, linear(2048, hidden), linear(hidden, 1024))
    head, device = linear(shape.vocab_size, hidden), Device(torch.device("cpu"))
    device.shared_memory_bytes = lambda: shared_bytes
    return Network(shape, Weights(head.weight, [layer], gain, head), device), head


triton.runtime.driver.set_active(NoCard())
JITFunction.run = compile_only
NETWORKS = {
    torch.bfloat16: (512, 8, 2, 128, 64, False),
    torch.float16: (576, 6, 6, 96, 36, True),
    torch.float32: (512, 8, 4, 64, 32, False),
}
for dtype, sizes in NETWORKS.items():
    built, head = network(*sizes)
    for rows, cancellable in ((1, dtype == torch.bfloat16), (64, False)):
        built.queue_pass(rows, head, cancellable)
    queue_keep(torch.empty(2, 1, 2 * sizes[2], 64, sizes[3], dtype=dtype), 65, 63)
for size in (4, 151_936):
    for method in ("unfiltered", "rejection", "selection"):
        queue_draws(torch.empty(1, size), torch.empty(1, 7, dtype=torch.float64), method)
