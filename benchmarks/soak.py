"""Memory over 20 million messages on a real broker.

The messages are sms_spam's, over and over. One in ten has a label and a word never seen before,
so the model keeps reaching its cap of terms, and one in 10,000 is not JSON.
"""

import itertools

import numpy as np

from benchmarks.daemon import scratch_broker
from benchmarks.served import argument_parser, serving, throughput
from benchmarks.timing import read_set, table
from tests.support.kafka import fill, new_name

MESSAGES = 20_000_000
LABEL_EVERY = 10
BAD_EVERY = 10_000
_STRETCHES = 10


def stream(given):
    rows = read_set(given.data, "sms_spam")
    for number, row in zip(range(1, given.messages + 1), itertools.cycle(rows)):
        if number % LABEL_EVERY:
            yield {"id": number, "text": row["text"]}
        elif number % BAD_EVERY:
            yield {"id": number, "text": f"{row['text']} ref{number:x}", "label": row["label"]}
        else:
            yield b"not JSON %d" % number


def soak(given, bootstrap, topic, *flags):
    """The daemon's metrics over the whole topic, and the size of its state at the end."""
    cap = ["--max-terms", 200_000, "--checkpoint-every", "10s"]
    with serving(given, bootstrap, topic, *cap, *flags) as served:
        samples = served.follow(given.messages)
        bad = given.messages // BAD_EVERY
        assert samples["rejected_total"][-1] == bad
        assert samples["predicted_total"][-1] == given.messages - bad
        assert samples["scored_total"][-1] == given.messages // LABEL_EVERY - bad
        served.process.terminate()
        assert served.process.wait() == 0
        files = {(stat := path.stat()).st_ino: stat.st_size for path in served.state.rglob("*")}
        return samples, sum(files.values())


def report(title, given, samples, state_bytes):
    row = table(
        f"{title}: {given.messages:,} messages, {given.client}, {given.model}",
        *("up to message", "a second", "median MB", "most MB", "open files", "terms", "waiting"),
    )
    read, memory = samples["messages_total"], samples["process_resident_memory_bytes"] / 2**20
    ends = np.unique(read.searchsorted(np.linspace(0, read[-1], _STRETCHES + 1)[1:]))
    for first, last in itertools.pairwise([0, *ends[ends > 0]]):
        stretch = {name: values[first : last + 1] for name, values in samples.items()}
        figures = [read[last], throughput(stretch)]
        figures += [np.median(memory[first : last + 1]), memory[first : last + 1].max()]
        figures += [stretch[name][-1] for name in ("process_open_fds", "model_terms")]
        row(*(f"{figure:,.0f}" for figure in (*figures, stretch["waiting_messages"][-1])))
    print(
        f"\n{throughput(samples):,.0f} messages a second, "
        f"{1e6 * np.ptp(samples['process_cpu_seconds_total']) / np.ptp(read):.1f} µs of CPU each, "
        f"{samples['interruptions_total'][-1]:.0f} interruptions, "
        f"and a state of {state_bytes / 2**20:,.0f} MB."
    )


def main():
    given = argument_parser(__doc__, MESSAGES).parse_args()
    with scratch_broker() as (broker, _):
        topic = fill(broker.bootstrap, new_name(), stream(given))
        report("Soak", given, *soak(given, broker.bootstrap, topic))


if __name__ == "__main__":
    main()
