"""What the results of runs say: summaries, densities, findings and comparisons."""
