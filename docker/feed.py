"""Writes generated support messages as JSON Lines, without end. Their routing changes once."""

import json
import signal
import sys

from streamnb.consumers.demo.messages import support_messages

signal.signal(signal.SIGPIPE, signal.SIG_DFL)
for message in support_messages(sys.maxsize, change_at=24_000):
    print(json.dumps(message))
