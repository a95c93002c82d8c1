"""Check replay's vLLM simulators against vLLM's own drafters, run on the CPU.

  pip download --no-deps vllm==0.35.0 && pip download --no-deps vllm==0.11.0 && pip install triton==3.9.0
  python tools/check_vllm_rules.py vllm-0.35.0-*.whl vllm-0.11.0-*.whl [--save FILE]

Each drafter's module is taken from its wheel unchanged, and its kernels run in Triton's interpreter. The rest of vLLM
needs a GPU, so a loop here stands in for the scheduler. Exits 1 if any count differs.
"""

import argparse
import importlib.util
import json
import os
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import MagicMock

import numpy as np
import torch

from bench.engines import parse_rule
from bench.engines.drafting.simulator import DrafterSimulator
from bench.engines.drafting.transcript import Transcript

RULES = (
    "vllm/ngram-old",
    "vllm/ngram-old:min=1,max=8,k=3",
    "vllm/ngram-old:min=2,max=4,k=16",
    "vllm/ngram",
    "vllm/ngram:min=1,max=4,k=3",
    "vllm/ngram:min=2,max=3,k=8",
    "vllm/suffix",
    "vllm/suffix:depth=6,k=3,corpus=200",  # the ring wraps, and its tables collide
    "vllm/suffix:depth=3,k=2,corpus=0",
)
ANSWERS = Path(__file__).parents[1] / "tests" / "replay" / "recorded" / "requests.jsonl"
CONTEXT = 256

Logged = tuple[list[int], list[int]]  # a prompt and its answer


def requests() -> list[Logged]:
    """A model's answers, then random ones from three tokens, which are full of ties, loops and short histories."""
    lines = [json.loads(line) for line in ANSWERS.read_text(encoding="utf-8").splitlines()]
    random = np.random.default_rng(0)
    drawn = [[random.integers(3, size=random.integers(1, most)).tolist() for most in (12, 40)] for _ in range(20)]
    return [(line["prompt_token_ids"], line["token_ids"]) for line in lines] + [(a, b) for a, b in drawn]


def stand_in_for_vllm() -> None:
    os.environ["TRITON_INTERPRET"] = "1"
    import triton
    import triton.language
    from triton._C.libtriton import interpreter

    # The interpreter turns a broadcast mask into integers, which its own loads and stores then refuse.
    load, store = interpreter.load, interpreter.store
    interpreter.load = lambda pointers, mask, *rest: load(pointers, mask.astype(bool), *rest)
    interpreter.store = lambda pointers, values, mask: store(pointers, values, mask.astype(bool))

    for name in ("vllm", "vllm.config", "vllm.logger", "vllm.v1.worker.gpu.input_batch"):
        sys.modules[name] = MagicMock()
    sys.modules["vllm.triton_utils"] = MagicMock(HAS_TRITON=True, triton=triton, tl=triton.language)
    sys.modules["vllm.v1.worker.gpu.spec_decode.speculator"] = MagicMock(BaseSpeculator=object)
    sys.modules["vllm.utils.torch_utils"] = MagicMock(
        async_tensor_h2d=lambda data, device, dtype: torch.tensor(data, dtype=dtype)
    )


def module_from(wheel: Path, member: str, folder: str) -> ModuleType:
    with zipfile.ZipFile(wheel) as archive:
        spec = importlib.util.spec_from_file_location(member.replace("/", "_"), archive.extract(member, folder))
    assert spec
    assert spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def config_of(simulator: DrafterSimulator) -> SimpleNamespace:
    """From the very flags that `replay` prints, over vLLM's defaults."""
    defaults = {
        "suffix_decoding_max_tree_depth": 24,
        "suffix_decoding_max_cached_requests": 10000,
        "suffix_decoding_corpus_tokens": 2**20,
        "enable_adaptive_verification": False,
    }
    return SimpleNamespace(
        speculative_config=SimpleNamespace(**defaults | json.loads(simulator.flags.split("'")[1])),
        scheduler_config=SimpleNamespace(max_num_seqs=1),
        model_config=SimpleNamespace(max_model_len=CONTEXT),
        parallel_config=SimpleNamespace(tensor_parallel_size=1),
    )


class OldDrafter:
    def __init__(self, module: ModuleType, simulator: DrafterSimulator) -> None:
        self._propose, self._settings = module._find_longest_matched_ngram_and_propose_tokens, simulator.settings

    def propose(self, tokens: list[int]) -> list[int]:
        least, most, k = (self._settings[key] for key in ("min", "max", "k"))
        return list(self._propose(np.array(tokens, np.int32), least, most, CONTEXT, k))

    def finish(self, prompt: list[int], answer: list[int]) -> None:
        pass


class Drafter:
    def __init__(self, speculator: Callable[..., Any], simulator: DrafterSimulator) -> None:
        self._states = SimpleNamespace(
            all_token_ids=SimpleNamespace(gpu=torch.zeros((1, CONTEXT), dtype=torch.int32)),
            total_len=SimpleNamespace(gpu=torch.zeros(1, dtype=torch.int32)),
            prompt_len=SimpleNamespace(np=np.zeros(1, np.int32)),
            req_id_to_index={"request": 0},
        )
        self._speculator = speculator(config_of(simulator), torch.device("cpu"), self._states)

    def _write(self, tokens: list[int]) -> None:
        self._states.all_token_ids.gpu[0, : len(tokens)] = torch.tensor(tokens)
        self._states.total_len.gpu[0] = len(tokens)

    def propose(self, tokens: list[int]) -> list[int]:
        self._write(tokens)
        unused = ("attn_metadata", "slot_mappings", "last_hidden_states", "aux_hidden_states", "num_rejected")
        drafts = self._speculator.propose(
            input_batch=SimpleNamespace(num_reqs=1, idx_mapping=torch.zeros(1, dtype=torch.int32)),
            num_sampled=torch.ones(1, dtype=torch.int32),
            last_sampled=torch.tensor(tokens[-1:]),
            **dict.fromkeys((*unused, "next_prefill_tokens", "temperature", "seeds")),
        )
        return list(drafts[0].tolist())

    def finish(self, prompt: list[int], answer: list[int]) -> None:
        if hasattr(self._speculator, "on_requests_finished"):
            self._write(prompt + answer)
            self._states.prompt_len.np[0] = len(prompt)
            self._speculator.on_requests_finished(["request"])


def their_counts(drafter: Drafter | OldDrafter, prompt: list[int], answer: list[int]) -> list[int]:
    """Steps after the first token, tokens drafted, and tokens accepted."""
    written, steps, drafted, accepted = 1, 0, 0, 0
    while written < len(answer):
        draft, agreed = drafter.propose(prompt + answer[:written]), 0
        while agreed < min(len(draft), len(answer) - written) and draft[agreed] == answer[written + agreed]:
            agreed += 1
        written, steps, drafted, accepted = written + agreed + 1, steps + 1, drafted + len(draft), accepted + agreed
    drafter.finish(prompt, answer)
    return [steps, drafted, accepted]


def check(simulator: DrafterSimulator, log: list[Logged], counts: list[list[int]]) -> bool:
    replayed, exact = simulator.start(), 0
    for number, ((prompt, answer), theirs) in enumerate(zip(log, counts, strict=True)):
        by_draft, accepted = replayed(Transcript(prompt, answer))
        ours = [int(by_draft.sum()), int(by_draft @ np.arange(len(by_draft))), accepted]
        exact += ours == theirs
        if ours != theirs:
            print(f"  request {number}: steps, drafted and accepted {ours}, but vLLM's code gave {theirs}")
    steps, drafted, accepted = np.sum(counts, axis=0)
    print(
        f"{simulator}: {exact} of {len(log)} exact ({steps} steps, {drafted} drafted, {accepted} accepted)", flush=True
    )
    return exact == len(log)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("wheel", type=Path)
    parser.add_argument("old_wheel", type=Path)
    parser.add_argument("--rule", action="append", help="default: three settings of each rule")
    parser.add_argument("--save", type=Path, help="write the requests and counts here, as JSON")
    args = parser.parse_args()
    stand_in_for_vllm()
    log, counts, agreed = requests(), {}, True
    with tempfile.TemporaryDirectory() as folder:
        old = module_from(args.old_wheel, "vllm/v1/spec_decode/ngram_proposer.py", folder)
        ngram, suffix = (
            module_from(args.wheel, f"vllm/v1/worker/gpu/spec_decode/{name}/speculator.py", folder)
            for name in ("ngram", "suffix")
        )
        speculators = {"vllm/ngram": ngram.NgramGPUSpeculator, "vllm/suffix": suffix.SuffixSpeculator}
        for simulator in map(parse_rule, args.rule or RULES):
            drafter = (
                Drafter(speculators[simulator.name], simulator)
                if simulator.name in speculators
                else OldDrafter(old, simulator)
            )
            counts[str(simulator)] = [their_counts(drafter, *logged) for logged in log]
            agreed &= check(simulator, log, counts[str(simulator)])
    if args.save:
        args.save.write_text(json.dumps({"requests": log, "counts": counts}, separators=(",", ":")) + "\n")
    sys.exit(0 if agreed else 1)


if __name__ == "__main__":
    main()
