"""The neural likelihood: its network, training and diagnostics."""
