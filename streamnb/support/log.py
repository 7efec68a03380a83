"""The one logger of the package, which the command line sends to standard error."""

import logging

log = logging.getLogger("streamnb")
