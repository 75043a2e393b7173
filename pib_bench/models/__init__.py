"""Any Hugging Face text model, behind one small interface."""
