"""What goes with a row and what protects it, worked out from a policy and the models."""
