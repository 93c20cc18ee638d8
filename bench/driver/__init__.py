"""Builds the workloads and the peers, times them from outside, and prints Markdown tables."""
