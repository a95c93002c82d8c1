"""The native engine on a GPU, in Triton."""
