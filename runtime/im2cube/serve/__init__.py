"""`im2cube serve`: models behind the Open Inference Protocol, with requests gathered in batches."""
