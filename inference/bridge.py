"""Evidence by Meng and Wong's bridge between a posterior's chains and draws of a proposal."""

import numpy as np
from scipy import optimize, special

from grenander.inference.diagnostics import rhat_and_ess


def bridge(on_chains: np.ndarray, on_offers: np.ndarray) -> tuple[float, float]:
    """The log evidence and its standard error, from log(joint density / proposal density).

    `on_chains` is (chain, draw), at the posterior's draws; `on_offers` at the proposal's own.
    """
    on_offers = np.nan_to_num(on_offers, nan=-1e300, neginf=-1e300)
    effective = max(float(rhat_and_ess(on_chains)[1]), len(on_chains))
    log_odds = np.log(effective / len(on_offers))

    def log_shares(log_evidence: float) -> tuple[np.ndarray, np.ndarray]:
        """For each draw, the chance that it came from the other distribution."""
        chains, offers = (one - log_evidence + log_odds for one in (on_chains, on_offers))
        return special.log_expit(-chains), special.log_expit(offers)

    def imbalance(log_evidence: float) -> float:
        chains, offers = log_shares(log_evidence)
        return special.logsumexp(chains, b=effective / chains.size) - special.logsumexp(offers)

    middle = np.median(on_chains)
    reach = 50 + np.ptp(on_chains) + abs(on_offers.max() - middle)
    log_evidence = optimize.brentq(imbalance, middle - reach, middle + reach, maxiter=2000)
    chains, offers = (special.softmax(one) * one.size for one in log_shares(log_evidence))
    variance = chains.var() / max(float(rhat_and_ess(chains)[1]), 1) + offers.var() / offers.size
    return log_evidence, float(np.sqrt(variance))
