"""The networks of Rowley, Baluja and Kanade."""
