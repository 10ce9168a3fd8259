"""Windows that are likely to hold an object of any class."""
