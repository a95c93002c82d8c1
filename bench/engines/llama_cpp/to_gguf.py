"""Write a checkpoint as GGUF, so that llama.cpp runs the very same weights."""

import ctypes
import json
import tempfile
from pathlib import Path
from typing import Any

import gguf
import transformers
from safetensors import safe_open

from bench.errors import InputError
from decoder import _harness

_ARCHITECTURES = {"llama": "llama", "mistral": "llama", "qwen2": "qwen2", "qwen3": "qwen3"}


def can_convert(folder: Path) -> bool:
    config = transformers.AutoConfig.from_pretrained(folder)
    is_plain = config.model_type in _ARCHITECTURES and config.rope_parameters["rope_type"] == "default"
    return is_plain and not getattr(config, "sliding_window", None)


def _add_shape(writer: Any, config: Any) -> None:
    head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)


def _add_tokenizer(writer: Any, folder: Path, config: Any) -> None:
    """Only SmolLM's kind is written. The comparison itself works in ids, and needs none."""
    path = folder / "tokenizer.json"
    stored = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    splitters = [step["type"] for step in (stored.get("pre_tokenizer") or {}).get("pretokenizers", ())]
    if splitters != ["Digits", "ByteLevel"] or len(stored["model"]["vocab"]) != config.vocab_size:
        writer.add_tokenizer_model("none")
        return
    tokenizer, special = transformers.AutoTokenizer.from_pretrained(folder), {t["id"] for t in stored["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(stored["model"]["vocab"], key=stored["model"]["vocab"].get))
    kinds = gguf.TokenType
    writer.add_token_types([kinds.CONTROL if token in special else kinds.NORMAL for token in range(config.vocab_size)])
    writer.add_token_merges(
        [merge if isinstance(merge, str) else " ".join(merge) for merge in stored["model"]["merges"]]
    )
    writer.add_bos_token_id(tokenizer.bos_token_id)
    writer.add_eos_token_id(tokenizer.eos_token_id)
    writer.add_add_bos_token(False)
    if tokenizer.chat_template:
        writer.add_chat_template(tokenizer.chat_template)


def _interleave_halves(rows: Any, heads: int) -> Any:
    """llama.cpp's Llama rotates neighbouring values, where transformers' rotates a head's two halves."""
    return rows.reshape(heads, 2, -1, *rows.shape[1:]).swapaxes(1, 2).reshape(rows.shape)


def _write_q4_0(folder: Path, target: Path) -> None:
    """By llama.cpp's own quantiser, which keeps the output head at more bits, as in the files that people run."""
    llama_cpp = _harness.llama_cpp_library()
    with tempfile.TemporaryDirectory() as scratch:
        write_gguf(folder, source := Path(scratch, "source.gguf"), "BF16")
        settings = llama_cpp.llama_model_quantize_default_params()
        settings.ftype = llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0
        if llama_cpp.llama_model_quantize(bytes(source), bytes(target), ctypes.byref(settings)):
            raise InputError(f"llama.cpp could not quantise {folder} to Q4_0")


def write_gguf(folder: Path, target: Path, precision: str) -> None:
    """`precision` is a GGML type for the matrices: F32, F16, BF16, Q8_0 or Q4_0."""
    if precision == "Q4_0":
        _write_q4_0(folder, target)
        return
    if not (weights := sorted(folder.glob("model*.safetensors"))):
        raise InputError(f"{folder} has no weights in safetensors files")
    config = transformers.AutoConfig.from_pretrained(folder)
    architecture = _ARCHITECTURES[config.model_type]
    writer = gguf.GGUFWriter(target, architecture, use_temp_file=True)
    writer.add_file_type(gguf.LlamaFileType["ALL_F32" if precision == "F32" else f"MOSTLY_{precision}"])
    _add_shape(writer, config)
    _add_tokenizer(writer, folder, config)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH[architecture.upper()], config.num_hidden_layers)
    rotated = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    for path in weights:
        with safe_open(path, "pt") as file:
            for name in file.keys():  # noqa: SIM118
                values = file.get_tensor(name).float().numpy()
                if architecture == "llama" and (heads := rotated.get(name.split(".")[-2])):
                    values = _interleave_halves(values, heads)
                kind = gguf.GGMLQuantizationType[precision if values.ndim == 2 else "F32"]
                packed = gguf.quants.quantize(values, kind)
                writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), packed, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
