"""A second look at each box: a new score, and a better box."""
