"""The `llama.cpp` backend, for GGUF files."""
