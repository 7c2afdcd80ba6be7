"""ABC-SMC on whole arrays, inside pyABC's loop."""
