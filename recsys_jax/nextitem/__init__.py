"""Next-item models: networks, baselines, training, ranking and metrics."""
