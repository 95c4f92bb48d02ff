"""Binds `catalog` and `storage_options`, and then runs the script in the first argument."""

import os
import sys

from pyiceberg.catalog.rest import RestCatalog

S3 = {
    "s3.endpoint": os.environ["AWS_ENDPOINT"],
    "s3.region": os.environ["AWS_REGION"],
    "s3.access-key-id": os.environ["AWS_ACCESS_KEY_ID"],
    "s3.secret-access-key": os.environ["AWS_SECRET_ACCESS_KEY"],
}
names = {
    "catalog": RestCatalog("tests", uri=os.environ["CATALOG_URL"], **S3),
    "storage_options": {name: value for name, value in os.environ.items() if name.startswith("AWS_")},
}
exec(compile(sys.argv[1], "script", "exec"), names)  # noqa: S102
# Arrow's threads can abort an interpreter that is shutting down.
sys.stdout.flush()
os._exit(0)
