"""What to do about a blocked model. It calls the driver with other plans, and the driver never calls it."""
