"""Datasets, key-value stores and request queues, and the backends behind them."""
