"""The `python` workload on PySpark. The arguments are SparkJob's properties file and the function's form."""

import sys
from pathlib import Path

from pyspark.sql import SparkSession
from pyspark.sql.functions import arrow_udf, udf
from risk_model import score_arrow, score_row

job = dict(line.split("=", 1) for line in Path(sys.argv[1]).read_text().splitlines())


def section(prefix: str) -> dict[str, str]:
    return {key.removeprefix(prefix): value for key, value in job.items() if key.startswith(prefix)}


spark = SparkSession.builder.getOrCreate()
score = arrow_udf(score_arrow, "double") if sys.argv[2] == "arrow" else udf(score_row, "double", useArrow=True)
# Or the optimizer would copy the call into the filter, and call the function again for the rows that pass.
spark.udf.register("score", score.asNondeterministic())
spark.readStream.format("kafka").options(**section("source.")).load().createTempView("kafka")
spark.sql(job["decode"]).createTempView("input")
output = spark.sql(job["sql"]).writeStream.format("kafka").options(**section("sink."))
output.trigger(availableNow=True).start().awaitTermination()
spark.stop()
