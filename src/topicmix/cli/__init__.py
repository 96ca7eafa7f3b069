"""The command line: arguments and printing. Heavy libraries are imported inside the commands."""
