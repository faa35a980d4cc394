"""Sets real boards up from the user's machine over SSH, and measures their speed."""
