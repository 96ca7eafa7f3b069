"""The results directory of a command: its inputs, saved options, writer and atomic replacement."""
