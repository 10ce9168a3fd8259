"""Visual words, and vectors that sum up the words of a picture."""
