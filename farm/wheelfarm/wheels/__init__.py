"""Reading and writing wheels, and the libraries and device code in them."""

from wheelfarm.wheels.finishing import finish

__all__ = ["finish"]
