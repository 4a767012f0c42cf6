"""The on-disk formats of runs and sweeps: checkpoints, resume archives, TensorBoard events, summaries and manifests."""
