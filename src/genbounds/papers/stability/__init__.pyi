from . import polynomials
from .claims.appendix_c import Quadratic, theorem_c5_steps
from .claims.concentration import Cliff
from .claims.experiments import (
    AGREEMENT,
    PAPER_CONSTANTS,
    PLATEAU,
    check_experiment_1,
    check_experiment_2,
    check_experiment_2_evidence,
    check_experiment_3,
    check_experiment_3_supremum,
)
from .claims.generalization import MeanLearner, local_average
from .claims.kinks import gradient_jumps
from .claims.main_theorem import Chatter, neuron_gradient, parity_gaps
from .claims.recursion import gate_flip, neuron_twins, worst_case_distances
from .claims.spectral import all_ones_gradient_sq, compare, output, two_scalars
from .claims.two_class import TwoClass
from .readings import (
    crossed_interval,
    error_bound,
    figure_2_bound,
    largest_norms,
    log_ladder,
    log_slopes,
    mean_distance,
    stability_bound,
)
from .regions import linear_regions
from .single_example import VARIANTS, SingleExampleSpec
from .specs import AverageStability, TrainingConstants, Twins, twin_arguments
from .studies import OPEN_SETTINGS
from .two_digits import TwoDigits
from .variants import Penalised, penalised_cross_entropy, small_cnn
from .zeroed_start import ZeroedStart

__all__ = [
    "AGREEMENT",
    "OPEN_SETTINGS",
    "PAPER_CONSTANTS",
    "PLATEAU",
    "VARIANTS",
    "AverageStability",
    "Chatter",
    "Cliff",
    "MeanLearner",
    "Penalised",
    "Quadratic",
    "SingleExampleSpec",
    "TrainingConstants",
    "Twins",
    "TwoClass",
    "TwoDigits",
    "ZeroedStart",
    "all_ones_gradient_sq",
    "check_experiment_1",
    "check_experiment_2",
    "check_experiment_2_evidence",
    "check_experiment_3",
    "check_experiment_3_supremum",
    "compare",
    "crossed_interval",
    "error_bound",
    "figure_2_bound",
    "gate_flip",
    "gradient_jumps",
    "largest_norms",
    "linear_regions",
    "local_average",
    "log_ladder",
    "log_slopes",
    "mean_distance",
    "neuron_gradient",
    "neuron_twins",
    "output",
    "parity_gaps",
    "penalised_cross_entropy",
    "polynomials",
    "small_cnn",
    "stability_bound",
    "theorem_c5_steps",
    "twin_arguments",
    "two_scalars",
    "worst_case_distances",
]
