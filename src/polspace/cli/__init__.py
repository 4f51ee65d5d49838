"""The command line. Each command parses its arguments, calls one library function and prints the result."""
