"""Everything that needs PyTorch.

| Module | Job |
|---|---|
| `optimize`, `check`, `report` | Choose what to replace in a model, compare it with the original, and say so |
| `swap` | Gives a module our `forward`, which falls back on its own |
| `layers`, `convolution`, `attention` | Linear layers and norms, convolutions, and transformers' attention function |
| `block`, `bert`, `llama`, `stack`, `kv_cache` | Whole blocks, as plans |
| `quantize`, `rounding`, `quantized_weight`, `checkpoints` | Quantised weights: made here, or read from a file |
| `parallel` | Tensor parallelism |
| `backend`, `lowering`, `fusion`, `layouts` | The back end of `torch.compile` |
"""
