"""What watches or changes the calls that a thread makes."""
