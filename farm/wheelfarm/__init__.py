"""A build farm and private package index for torch CUDA extensions."""
