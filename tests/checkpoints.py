"""Settings for `save_tiny` that between them use all that `native` implements."""


def rope(kind, **values):
    return {"rope_parameters": {"rope_type": kind, "rope_theta": 10000.0, **values}}


LONGROPE = rope("longrope", short_factor=[1, 1.5, 2], long_factor=[4, 5, 6], partial_rotary_factor=0.5)
CHECKPOINTS = {
    "llama": {},
    "bfloat16": {"dtype": "bfloat16", "tie_word_embeddings": True},
    "float16": {"dtype": "float16"},
    "sharded, with biases": {"shard": "100KB", "attention_bias": True, "mlp_bias": True},
    "llama 3": rope(
        "llama3", factor=8.0, low_freq_factor=1.0, high_freq_factor=4.0, original_max_position_embeddings=64
    ),
    "linear": rope("linear", factor=2.0),
    "yarn": {"family": "qwen2"} | rope("yarn", factor=4.0, original_max_position_embeddings=128),
    "mistral": {"family": "mistral", "sliding_window": 37, "head_dim": 40},
    "qwen2": {"family": "qwen2", "use_sliding_window": True, "sliding_window": 140, "max_window_layers": 1},
    "qwen3": {"family": "qwen3", "head_dim": 24, "dtype": "bfloat16"},
    "phi3": {"family": "phi3", "sliding_window": 200, "num_key_value_heads": 6},
    "longrope": {"family": "phi3", "original_max_position_embeddings": 400} | LONGROPE,
}
