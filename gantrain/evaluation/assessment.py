from gantrain.evaluation.results import QUICK_COUNTS, Evaluation  # OLD

Assessment = Evaluation
__all__ = ["QUICK_COUNTS", "Assessment"]
