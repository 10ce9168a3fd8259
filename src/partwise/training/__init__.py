"""What the training of every detector shares."""
