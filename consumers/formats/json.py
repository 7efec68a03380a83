"""JSON values, which are the default."""

import msgspec

from streamnb.consumers.formats import Decode

decode_json: Decode = msgspec.json.Decoder().decode
