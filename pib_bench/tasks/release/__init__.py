"""Release the dataset: record what each version contains, and upload a version to the Hugging Face Hub."""
