"""Forecast fine-tuning from probes on frozen features."""
