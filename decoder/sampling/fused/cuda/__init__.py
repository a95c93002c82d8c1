"""`fused` on a GPU, in Triton."""
