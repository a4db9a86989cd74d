"""Decisions that span several steps: batch slices, the schedule, barriers and memory."""
