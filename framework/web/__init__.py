"""Applications: routes, their parameters and what surrounds them."""
