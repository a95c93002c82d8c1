"""The `transformers` backend: any causal language model with a cache, on any torch device."""

import copy
import inspect
import threading
import warnings
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import torch
import transformers
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers.cache_utils import DummyLayer, DynamicLayer, DynamicSlidingWindowLayer
from transformers.utils.quantization_config import Mxfp4Config

from decoder._cores import torch_threads
from decoder._device import Device
from decoder._errors import InputError
from decoder._openmp import workers_of
from decoder.models.agreement import TOLERANCE, disagreement, logits_by_way_of_rivals, probe_tokens
from decoder.models.base import Capabilities, Model
from decoder.models.checkpoint import Checkpoint
from decoder.models.config import cause, rotary_settings
from decoder.models.longrope import RECOMPUTING_FAMILIES, LongropeCache
from decoder.models.rival_masks import keep_rival, rival_options, why_no_mask
from decoder.models.static_cache import SlotPool, StaticCache
from decoder.models.step import BlockingCache, Cache, Overlap, Pending, Step, StepCancelled

# Exact types: subclasses hold further state, and some of them claim to crop but roll back wrongly.
# A dummy layer holds nothing: in Gemma 3n and 4 it reads an earlier layer's keys and values.
_PLAIN_LAYERS = (DynamicLayer, DynamicSlidingWindowLayer, DummyLayer)

_WORKERS = workers_of(torch._C.__file__)
# Under `longrope` a step writes its side's frequencies into the network, which threads share.
_LONGROPE_TURN = threading.Lock()

# cuDNN's attention plans again for each new length, which takes longer than a step and favours whoever comes second.
_ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]

_this_thread = threading.local()


def _stop_if_cancelled(*_: Any) -> None:
    cancelled = getattr(_this_thread, "cancelled", None)
    if cancelled is not None and cancelled.is_set():
        raise StepCancelled


def _weight_bytes(network: Any) -> int:
    return sum(weight.numel() * weight.element_size() for weight in network.parameters())


def _load_network(checkpoint: Checkpoint, device: Device | None, dtype: str | None) -> Any:
    options: dict[str, Any] = {"dtype": dtype or "auto", "trust_remote_code": False, "output_loading_info": True}
    if checkpoint.is_widened_on(device):
        options["quantization_config"] = Mxfp4Config(dequantize=True)
    try:
        loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(checkpoint.folder, **options)
    except Exception as error:  # each family and each file format fails in its own way
        raise InputError(
            f"model {checkpoint.name!r} can't be loaded by transformers ({cause(error)}): "
            f"check {checkpoint.folder / 'config.json'} and the weights beside it"
        ) from error
    network, report = loaded
    if report["missing_keys"]:  # transformers would fill them with random numbers
        raise InputError(f"model {checkpoint.name!r} lacks the weights {sorted(report['missing_keys'])[0]}")
    if device:
        with device.room_for(f"model {checkpoint.name!r}", _weight_bytes(network), "choose a smaller model"):
            network.to(device.place)
    return network.eval()


class TransformersModel(Model):
    backend = "transformers"
    _slots: SlotPool | None = None  # where it steps under CUDA graphs

    def __init__(
        self, checkpoint: Checkpoint, threads: int, device: Device | None, dtype: str | None, context_length: int | None
    ) -> None:
        _WORKERS.require(threads)
        with torch_threads(threads):
            self._network = network = _load_network(checkpoint, device, dtype)
        self.threads, self._device = threads, device
        longrope = [rope for rope in rotary_settings(checkpoint.config) if rope.get("rope_type") == "longrope"]
        self._rotary_boundary = longrope[0]["original_max_position_embeddings"] if longrope else None
        checkpoint.describe(
            self,
            context_length,
            dtype=str(network.dtype).removeprefix("torch."),
            device=device.name if device else "cpu",
            weight_bytes=_weight_bytes(network),
        )
        parameters = inspect.signature(network.forward).parameters
        self._cache_argument = next(filter(parameters.__contains__, ("cache", "past_key_values", "cache_params")), "")
        self._keeps_some_logits = "logits_to_keep" in parameters
        probe = self._probe(checkpoint) if self._cache_argument else None
        if probe is None:
            raise InputError(f"model {checkpoint.name!r} keeps no key-value cache, which decoding needs")
        layers = {type(layer) for layer in getattr(probe, "layers", ())}
        rolls_back = type(probe) is transformers.DynamicCache and layers <= set(_PLAIN_LAYERS)
        self._capabilities = Capabilities(
            cancels=device is None,  # torch's kernels can't be called back once a GPU has queued them
            no_rollback=None if rolls_back else "its cache holds recurrent or compressed state",
            no_rivals=why_no_mask(network),
            same_logits_at_any_width=False,
            same_logits_on_any_threads=device is not None,
        )
        if device and device.captures_graphs and (reason := self._try_graphs(checkpoint, device)):
            self._facts = {**self._facts, "eager": reason}
            warnings.warn(f"{checkpoint.name} runs without CUDA graphs, and so slowly, since {reason}", stacklevel=3)
        for stack in network.modules():
            for layer in stack if isinstance(stack, torch.nn.ModuleList) else ():
                layer.register_forward_pre_hook(_stop_if_cancelled)

    def _probe(self, checkpoint: Checkpoint) -> Any:
        """The cache that the network makes for itself."""
        try:
            with torch_threads(self.threads):
                return self._forward([0], None, 1)[1]
        except Exception as error:  # settings that don't fit together show only now
            config = checkpoint.folder / "config.json"
            raise InputError(f"transformers can't run the model that {config} describes ({cause(error)})") from error

    def _try_graphs(self, checkpoint: Checkpoint, device: Device) -> str | None:
        """Switches to graphs if they can be captured and give the eager step's logits, or else says why not."""
        if self._capabilities.no_rollback:
            return self._capabilities.no_rollback
        if any(rope.get("rope_type") in ("dynamic", "longrope") for rope in rotary_settings(checkpoint.config)):
            return "its rotary frequencies change with the length"
        tokens = probe_tokens(self, 8)
        expected, state = self._forward(tokens, transformers.DynamicCache(), len(tokens))
        try:
            examples = [half for layer in state.layers for half in (layer.keys, layer.values)]
            slots = SlotPool(self._static_forward, examples, expected.shape[1], self.context_length, device)
            cache, last = StaticCache(slots, self.threads), len(tokens) - 1
            # Too far, then back, at other positions than the capture saw.
            steps = Step(cache, [*tokens[:last], 0], 0, last + 1), Step(cache, tokens[last:], last)
            first, second = (slots.launch(cache, step).wait()[0].tensor() for step in steps)
            gap = disagreement(torch.cat([first[:last], second]), expected)
        except Exception as error:  # each family reads from the card, or leaves a static cache, in its own way
            return f"its step can't be captured ({cause(error)[:200]})"
        if not gap <= TOLERANCE:
            return f"under them its logits differ by {gap:.1%}"
        self._slots, self._capabilities = slots, replace(self._capabilities, queues_steps=True)
        return None

    def _why_no_rivals(self) -> str | None:
        return super()._why_no_rivals() or self._fault_in_rivals

    @cached_property
    def _fault_in_rivals(self) -> str | None:
        tokens = probe_tokens(self, 4)  # few, so that one key too many in view shows
        expected = self._launch([Step(self._new_cache(), tokens, 0, len(tokens))]).wait()[0].tensor()
        try:
            gap = disagreement(logits_by_way_of_rivals(self, tokens)[-2:], expected[-2:])
        except Exception as error:  # each family that makes masks in its own way fails in its own way
            return f"its network fails under a custom attention mask ({cause(error)[:200]})"
        return None if gap <= TOLERANCE else f"under a custom attention mask its logits differ by {gap:.1%}"

    def _call(self, ids: Tensor, state: Any, rows: int, **options: Any) -> tuple[Tensor, Any]:
        options |= {self._cache_argument: state} | ({"logits_to_keep": rows} if self._keeps_some_logits else {})
        with sdpa_kernel(_ATTENTION_KERNELS) if self._device else nullcontext():
            out = self._network(input_ids=ids, use_cache=True, **options)
        return out.logits[0, -rows:], getattr(out, self._cache_argument, None)

    def _static_forward(self, ids: Tensor, state: Any, positions: Tensor, rows: int, rivals: bool) -> Tensor:
        options = {"position_ids": positions}
        if rivals:
            options = rival_options(self._network, positions[0, 0], rows, state.layers[0].keys.shape[2])
        return self._call(ids, state, rows, **options)[0]

    def _forward(
        self, tokens: Sequence[int], state: Any, rows: int, rivals_at: int | None = None
    ) -> tuple[Tensor, Any]:
        """`rivals_at` is the position that the tokens share, if they are rivals."""
        with torch.inference_mode(), _LONGROPE_TURN if self._rotary_boundary else nullcontext():
            ids, options = torch.tensor([list(tokens)], device=self._network.device), {}
            if rivals_at is not None:
                options = rival_options(self._network, ids.new_tensor(rivals_at), rows, rivals_at + rows)
            logits, state = self._call(ids, state, rows, **options)
            return logits.float().contiguous(), state

    def _launch(self, steps: Sequence[Step], overlap: Overlap | None = None) -> Pending:
        if self._slots is None:
            return super()._launch(steps, overlap)
        (step,) = steps
        return self._slots.launch(cast(StaticCache, step.cache), step)

    def _new_cache(self) -> Cache:
        if self._slots:
            return StaticCache(self._slots, self.threads)
        if self._rotary_boundary is None:
            return self._plain_cache()
        recomputes = self._network.config.model_type in RECOMPUTING_FAMILIES
        return LongropeCache(self.threads, self._rotary_boundary, lambda _: self._plain_cache(), recomputes)

    def _plain_cache(self) -> BlockingCache:
        # Built without the config, every layer keeps its whole past, so a sliding window rolls back too.
        # The attention mask still applies the window.
        return _EagerCache(self, None if self._capabilities.no_rollback else transformers.DynamicCache())


class _EagerCache(BlockingCache):
    def __init__(self, model: TransformersModel, state: Any) -> None:
        super().__init__(model.threads)
        self._model, self._state, self.device = model, state, model._device

    def step(self, tokens: Sequence[int], position: int, rows: int = 1) -> Any:
        return self._step(tokens, position, rows, None)

    def step_rivals(self, tokens: Sequence[int], position: int) -> Any:
        return self._step(tokens, position, len(tokens), position)

    def keep(self, step: Step, row: int) -> None:
        layers = [layer for layer in self._state.layers if not isinstance(layer, DummyLayer)]
        keep_rival((held for layer in layers for held in (layer.keys, layer.values)), step.position, row)

    def _step(self, tokens: Sequence[int], position: int, rows: int, rivals_at: int | None) -> Any:
        if not self._model._capabilities.no_rollback:
            for layer in self._state.layers:  # one by one, since a cancelled step leaves them uneven
                layer.crop(min(0, position - layer.get_seq_length()))
        if self.device:
            with self.device.room_for(f"a sequence of {position + len(tokens):,} tokens", None, "use a shorter one"):
                logits, self._state = self._model._forward(tokens, self._state, rows, rivals_at)
            self.device.synchronize()  # so that the step's time is all its own
            return logits
        _WORKERS.require(self.threads)
        _this_thread.cancelled = self.cancelled
        try:
            with torch_threads(self.threads):
                logits, self._state = self._model._forward(tokens, self._state, rows, rivals_at)
        finally:
            _this_thread.cancelled = None
        return logits.numpy()

    def fork(self) -> Cache:
        with torch.inference_mode():
            return _EagerCache(self._model, copy.deepcopy(self._state))
