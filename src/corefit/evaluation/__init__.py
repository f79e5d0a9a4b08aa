"""How good a model is on some rows, and on its training rows how far it is from the optimum."""
