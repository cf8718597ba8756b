"""One module for each of PyTorch's C++ idioms. `known.py` lists them."""
