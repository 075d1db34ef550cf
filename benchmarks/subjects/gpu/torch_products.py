"""Dispatches TF_REPEATS matrix products through PyTorch, and never waits for them."""

import os

import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
size = 8192 if device == "cuda" else 512
matrix = torch.ones(size, size, device=device)
(matrix @ matrix).sum().item()
for _ in range(int(os.environ.get("TF_REPEATS", "100"))):
    product = matrix @ matrix
