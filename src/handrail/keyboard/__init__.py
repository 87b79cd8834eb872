"""What the user types at the terminal. All of it comes to Handrail, and none to their shell."""
