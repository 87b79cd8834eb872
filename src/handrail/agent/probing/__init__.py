"""`--probe`: a model looks for inputs on which a patch is wrong, and Handrail runs them."""
