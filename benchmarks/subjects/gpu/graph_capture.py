"""Captures a CUDA graph across several statements and a loop. A wait there would fail it."""

import torch

counts = torch.zeros(8, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    counts += 1
    for _ in range(9):
        counts += 1
graph.replay()
assert counts[0].item() == 10
