"""Each runs as `python -m benchmarks.NAME`, and takes `--quick` for a small size."""
