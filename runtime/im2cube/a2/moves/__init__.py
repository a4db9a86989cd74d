"""Copies that lowerings and the builder ask for: they move a tensor, and lower no operator."""
