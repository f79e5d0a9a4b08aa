"""Upper bounds on each row's sensitivity, sup w·loss/F over all θ, and the sample sizes that follow from them."""
