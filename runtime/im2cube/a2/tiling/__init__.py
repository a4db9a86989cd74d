"""What the operators' tilers share."""
