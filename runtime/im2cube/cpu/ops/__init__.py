"""From steps to layers. A lowering returns a few words on how it cut up the work."""
