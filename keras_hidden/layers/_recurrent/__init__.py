"""The LSTM and the GRU, with normalization and dropout."""
