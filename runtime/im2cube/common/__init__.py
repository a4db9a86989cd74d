"""Small pieces that every layer shares. They know nothing of graphs or devices."""
