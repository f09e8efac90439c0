"""What the stages that look inside agents have in common."""
