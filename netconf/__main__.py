"""`python -m netconf`."""

from netconf.cli.main import main

main()
