"""What is deployed, whether new code may take its place, and moving instances between versions."""
