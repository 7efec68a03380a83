"""Memory and throughput while 20 million messages come to wait for late labels.

The run that it compares with, on the same topic without the join, is the whole of benchmarks.soak.
"""

from benchmarks.daemon import scratch_broker
from benchmarks.served import argument_parser, throughput
from benchmarks.soak import MESSAGES, report, soak, stream
from tests.support.kafka import fill, new_name


def main():
    given = argument_parser(__doc__, MESSAGES).parse_args()
    with scratch_broker() as (broker, _):
        topic = fill(broker.bootstrap, new_name(), stream(given))
        labels = fill(broker.bootstrap, new_name(), [])
        plain = soak(given, broker.bootstrap, topic)
        report("Soak", given, *plain)
        joined = soak(given, broker.bootstrap, topic, "--labels-topic", labels)
        report("Waiting for labels", given, *joined)
    share = throughput(joined[0]) / throughput(plain[0])
    print(f"\nThroughput with the join is {share:.0%} of that without.")


if __name__ == "__main__":
    main()
