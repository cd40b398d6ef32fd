"""Running one stage: its call, records, freshness, workers, GPUs and saved traces."""
