"""Scores each order with a small logistic model, and names what drove a high score."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import tranche

# Made-up weights. Each process loads them once.
MODEL = json.loads(Path(__file__).with_name("model.json").read_text())


@tranche.function(returns="DOUBLE", deterministic=True, version=MODEL["version"])
def risk(amount: pa.Array, shop: pa.Array) -> pa.Array:
    size = pc.multiply(pc.log1p(amount.cast(pa.float64())), MODEL["log_amount"])
    is_new = pc.invert(pc.is_in(shop, pa.array(MODEL["known_shops"])))
    logit = pc.add(pc.add(size, pc.if_else(is_new, MODEL["new_shop"], 0.0)), MODEL["intercept"])
    return pc.divide(1.0, pc.add(1.0, pc.exp(pc.negate(logit))))


@tranche.function(returns="TEXT", rows=True, deterministic=True)
def reason(shop: str) -> str:
    return "large amount" if shop in MODEL["known_shops"] else "new shop"


@tranche.sink
def alert(table: pa.Table, lane: tranche.Lane) -> None:
    for row in table.to_pylist():
        print(f"batch {lane.batch}: order {row['id']} has the risk {row['risk']}: {row['reason']}")
