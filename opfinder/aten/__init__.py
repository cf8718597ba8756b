"""PyTorch's vocabulary, parsed once. Needs only the standard library, so workers can import it."""
