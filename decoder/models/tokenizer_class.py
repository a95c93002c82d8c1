"""Name the class that transformers' AutoTokenizer would pick, since importing that imports torch.

The classes differ: most rebuild the tokenizer from its vocabulary, and drop the rest of tokenizer.json.
The tests compare each choice with AutoTokenizer's.
"""

from pathlib import Path

from decoder.models.config import read_optional_json

AUTO, AS_STORED = "AutoTokenizer", "TokenizersBackend"
GPT2, LLAMA, QWEN, GEMMA = "GPT2Tokenizer", "LlamaTokenizer", "Qwen2Tokenizer", "GemmaTokenizer"

KNOWN_CLASSES = (AS_STORED, GPT2, LLAMA, QWEN, GEMMA)
# By model type, for files that name no class. None is a folder without config.json.
USUAL_CLASS: dict[str | None, str] = {
    **dict.fromkeys((None, "llama", "mistral", "phi3", "gpt_oss", "lfm2"), AS_STORED),
    **dict.fromkeys(("qwen2", "qwen3", "qwen3_moe"), QWEN),
    **dict.fromkeys(("gemma2", "gemma3", "gemma3_text"), GEMMA),
    "gpt2": GPT2,
}
# These get their usual class, whichever their files name.
_OVERRULED = ("mistral", "phi3", "qwen2")
# AutoTokenizer overrules some of these owners' models by name, and so a folder of that name.
_OWNERS = ("deepseek-ai/", "allenai/")


def tokenizer_class(folder: Path) -> str:
    """`AUTO` wherever its choice isn't known."""
    config = read_optional_json(folder / "config.json")
    settings = read_optional_json(folder / "tokenizer_config.json")
    model_type = config.get("model_type")
    is_usual = (
        (folder / "tokenizer.json").is_file()
        and not (folder / "tekken.json").exists()
        and not str(folder).lower().startswith(_OWNERS)
        and "auto_map" not in settings
        and not config.keys() & {"model_name", "tokenizer_class"}
    )
    if not is_usual or model_type not in USUAL_CLASS:
        return AUTO
    named = str(settings.get("tokenizer_class", USUAL_CLASS[model_type]))
    named = named.removesuffix("Fast").replace("PreTrainedTokenizer", AS_STORED)
    if named not in KNOWN_CLASSES:
        return AUTO
    if model_type in _OVERRULED:
        return USUAL_CLASS[model_type]
    if named == LLAMA and b'"ByteLevel"' in (folder / "tokenizer.json").read_bytes():
        return AS_STORED  # that class is for SentencePiece's kind
    return named
