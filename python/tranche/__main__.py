"""`python -m tranche`."""

from tranche._command import main

main()
