"""An order's risk of fraud, from a small neural network with made-up weights: over Arrow arrays, and for one row."""

from math import exp, log

import pyarrow as pa
import pyarrow.compute as pc

COUNTRY_RISK = {"US": 0.3, "DE": 0.1, "IN": 0.5, "BR": 0.7, "JP": 0.2, "FR": 0.4, "GB": 0.6, "NG": 0.8}
COUNTRIES, RISKS = pa.array(list(COUNTRY_RISK)), pa.array(list(COUNTRY_RISK.values()))
# For each hidden unit: its bias, the weights of its three inputs, and the weight of its output.
UNITS = [(-6.1, 0.62, 1.3, -0.05, 1.1), (2.4, -0.31, -0.8, 0.21, -0.9), (-1.7, 0.08, 2.2, 0.12, 0.7)]
BIAS = -1.9


def score_arrow(country: pa.Array, quantity: pa.Array, price: pa.Array) -> pa.Array:
    count = pc.cast(quantity, pa.float64())
    amount = pc.ln(pc.multiply(count, price))
    risk = pc.take(RISKS, pc.index_in(country, value_set=COUNTRIES))
    total = BIAS
    for bias, of_amount, of_risk, of_count, weight in UNITS:
        unit = pc.add(bias, pc.multiply(of_amount, amount))
        unit = pc.add(pc.add(unit, pc.multiply(of_risk, risk)), pc.multiply(of_count, count))
        total = pc.add(total, pc.multiply(weight, pc.max_element_wise(unit, 0.0)))
    return pc.divide(1.0, pc.add(1.0, pc.exp(pc.negate(total))))


def score_row(country: str, quantity: int, price: int) -> float:
    amount, risk, total = log(quantity * price), COUNTRY_RISK[country], BIAS
    for bias, of_amount, of_risk, of_count, weight in UNITS:
        unit = bias + of_amount * amount + of_risk * risk + of_count * quantity
        if unit > 0.0:
            total += weight * unit
    return 1.0 / (1.0 + exp(-total))
