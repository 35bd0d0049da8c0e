"""What the experiments share: data, training, tuning, resuming and reporting."""
