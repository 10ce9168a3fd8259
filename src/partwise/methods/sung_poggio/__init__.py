"""The prototypes of Sung and Poggio."""
