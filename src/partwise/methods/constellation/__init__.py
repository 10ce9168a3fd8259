"""The constellation model, which learns without boxes."""
