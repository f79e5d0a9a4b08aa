"""The driver behind `fit`, the estimators and the command line: it plans a fit, and carries the plan out."""
