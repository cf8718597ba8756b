"""One module for each of PyTorch's C++ idioms."""
