"""Forecast fine-tuning from a few cheap runs."""
