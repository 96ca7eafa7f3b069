"""Special functions of the von Mises-Fisher distribution, for 2 to 1,000,000 dimensions.

SciPy's Bessel functions underflow at such orders.
"""

import math

MAX_RESULTANT = 1 - 1e-6  # Identical vectors would have infinite concentration.

_CONTINUED_FRACTION_TERMS = 64  # exact to rounding over the whole range of dimensions
_NEWTON_STEPS = 6  # from an initial estimate that is within a few percent
_MIN_SLOPE = 1e-13  # A smaller slope is rounding error, and there the initial estimate is accurate.
_MIN_DEBYE_ORDER = 60  # From this order, four terms of Debye's expansion are exact to about 1e-12.


def compute_mean_resultant(dimensions: int, kappa: float) -> float:
    """Compute A(kappa), the norm of the distribution's mean, by Perron's continued fraction.

    It is also the expected cosine of a sample with the mean direction.
    """
    tail = 0.0
    for j in range(_CONTINUED_FRACTION_TERMS, 0, -1):
        tail = (dimensions + 2 * j - 1) * kappa / (dimensions + j + 2 * kappa - tail)
    return kappa / (dimensions + kappa - tail)


def estimate_concentration(dimensions: int, resultant: float) -> float:
    """Invert `compute_mean_resultant` by Newton's method, for `0 <= resultant < 1`."""
    if resultant == 0:
        return 0.0
    kappa = resultant * (dimensions - resultant**2) / (1 - resultant**2)
    for _ in range(_NEWTON_STEPS):
        current_resultant = compute_mean_resultant(dimensions, kappa)
        slope = 1 - current_resultant**2 - (dimensions - 1) * current_resultant / kappa
        if slope < _MIN_SLOPE:
            break
        kappa = max(kappa - (current_resultant - resultant) / slope, kappa / 2)
    return kappa


def compute_log_normalizer(dimensions: int, concentration: float) -> float:
    """Compute log c(kappa) of the density c(kappa) exp(kappa mu . x), by Debye's expansion."""
    kappa, correction = max(concentration, 1e-300), 0.0
    # The expansion needs a high order, so recur from c in `dimensions + 2` dimensions.
    while dimensions / 2 - 1 < _MIN_DEBYE_ORDER:
        correction += math.log(2 * math.pi * compute_mean_resultant(dimensions, kappa) / kappa)
        dimensions += 2
    order = dimensions / 2 - 1
    root = math.hypot(order, kappa)
    q = (order / root) ** 2
    terms = (
        (3 - 5 * q) / 24,
        (81 + q * (-462 + q * 385)) / 1152,
        (30375 + q * (-369603 + q * (765765 - q * 425425))) / 414720,
        (4465125 + q * (-94121676 + q * (349922430 + q * (-446185740 + q * 185910725)))) / 39813120,
    )
    series = math.log1p(sum(term / root**power for power, term in enumerate(terms, 1)))
    # log(I_order(kappa) / kappa**order)
    log_bessel = root - order * math.log(order + root) - math.log(2 * math.pi * root) / 2 + series
    return correction - log_bessel - dimensions / 2 * math.log(2 * math.pi)
