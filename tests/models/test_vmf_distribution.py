import mpmath
import pytest

from topicmix.models.vmf import distribution


def compute_log_bessel(order, x):
    """Compute log I_order(x) from its integral form, which mpmath evaluates at any order."""
    order, x = mpmath.mpf(order), mpmath.mpf(x)
    peak = mpmath.acos(x / (order + mpmath.hypot(order, x)))
    width = 1 / mpmath.sqrt(mpmath.hypot(order, x) + 1)
    points = sorted(
        {
            0,
            mpmath.pi,
            *(min(max(peak + i * width, 0), mpmath.pi) for i in (-30, -8, -3, 0, 3, 8, 30)),
        }
    )

    def compute_exponent(t):
        return x * mpmath.cos(t) + (2 * order * mpmath.log(abs(mpmath.sin(t))) if order else 0)

    integral = mpmath.quad(
        lambda t: mpmath.exp(compute_exponent(t) - compute_exponent(peak)), points
    )
    log_prefactor = (
        order * mpmath.log(x / 2) - mpmath.loggamma(order + 0.5) - mpmath.log(mpmath.pi) / 2
    )
    return log_prefactor + compute_exponent(peak) + mpmath.log(integral)


@pytest.mark.parametrize("kappa", [1e-3, 1, 30, 5000, 1e6])
@pytest.mark.parametrize("width", [2, 3, 10, 121, 1000, 1_000_000])
def test_vmf_functions_equal_mpmath(width, kappa):
    with mpmath.workdps(30):
        order = width / 2 - 1
        bessel = compute_log_bessel(order, kappa)
        resultant = float(mpmath.exp(compute_log_bessel(order + 1, kappa) - bessel))
        normalizer = float(
            order * mpmath.log(kappa) - width / 2 * mpmath.log(2 * mpmath.pi) - bessel
        )
    assert distribution.compute_mean_resultant(width, kappa) == pytest.approx(resultant, rel=1e-11)
    assert distribution.compute_log_normalizer(width, kappa) == pytest.approx(normalizer, rel=1e-10)
    assert distribution.estimate_concentration(width, resultant) == pytest.approx(kappa, rel=1e-6)
