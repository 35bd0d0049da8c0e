"""Monte Carlo prediction, ensembles, calibration, and measures of uncertainty."""

from keras_hidden.uncertainty._bagging import OutOfBag, bagging
from keras_hidden.uncertainty._calibrate import calibrate
from keras_hidden.uncertainty._conformal import Conformal, conformal
from keras_hidden.uncertainty._ensemble import Ensemble
from keras_hidden.uncertainty._mc import mc_predict
from keras_hidden.uncertainty._metrics import (
    RiskCoverage,
    calibration_error,
    negative_log_likelihood,
    risk_coverage,
)
from keras_hidden.uncertainty._plots import (
    plot_calibration,
    plot_risk_coverage,
    plot_uncertainty,
)
from keras_hidden.uncertainty._prediction import Prediction

__all__ = [
    "Conformal",
    "Ensemble",
    "OutOfBag",
    "Prediction",
    "RiskCoverage",
    "bagging",
    "calibrate",
    "calibration_error",
    "conformal",
    "mc_predict",
    "negative_log_likelihood",
    "plot_calibration",
    "plot_risk_coverage",
    "plot_uncertainty",
    "risk_coverage",
]
