"""What one run measures: a codelength, or the predictions after fine-tuning."""
