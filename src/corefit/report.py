"""The HTML report on a model. Its public name is `write_report`."""

from corefit.evaluation.report import write_report

__all__ = ["write_report"]
