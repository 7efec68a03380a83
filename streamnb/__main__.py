"""Lets `python -m streamnb` run the command line."""

from streamnb.consumers.cli.app import main

main()
